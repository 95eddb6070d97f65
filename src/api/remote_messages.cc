#include "api/remote_messages.h"

#include <tuple>
#include <type_traits>
#include <utility>

namespace oarlock {
namespace {

template <class T, class Of>
concept Is = std::is_same_v<std::remove_const_t<T>, Of>;

// The order is part of the protocol.
auto members(Is<DeclaredDim> auto& x) { return std::tie(x.size, x.name); }
auto members(Is<DeclaredType> auto& x) {
  return std::tie(x.kind, x.optional, x.dtype, x.ranked, x.shape);
}
auto members(Is<Declaration> auto& x) { return std::tie(x.name, x.type); }
auto members(Is<Signature> auto& x) {
  return std::tie(x.inputs, x.required_inputs, x.outputs, x.metadata);
}
auto members(Is<PlacementRule> auto& x) { return std::tie(x.pattern, x.device); }
auto members(Is<CompileOptions> auto& x) {
  return std::tie(x.device, x.optimize, x.shapes, x.keep, x.place, x.strict, x.quantize);
}
auto members(Is<RemoteOptions> auto& x) {
  return std::tie(x.compile, x.threads, x.pool, x.weights_are_partial, x.verify);
}
auto members(Is<RemoteSummary> auto& x) { return std::tie(x.signature, x.threads, x.warning); }
auto members(Is<RemoteRun> auto& x) { return std::tie(x.timeout_seconds, x.resident); }
auto members(Is<MemoryUse> auto& x) { return std::tie(x.weights, x.working); }
auto members(Is<KernelProfile> auto& x) {
  return std::tie(x.kernel, x.backend, x.device, x.nodes, x.shapes, x.calls, x.seconds, x.flops,
                  x.bytes);
}
auto members(Is<ProfileSpan> auto& x) {
  return std::tie(x.kernel, x.thread, x.helping, x.start, x.seconds);
}
auto members(Is<Profile> auto& x) {
  return std::tie(x.runs, x.threads, x.seconds, x.kernels, x.spans);
}
auto members(Is<Placement::Node> auto& x) { return std::tie(x.name, x.requested, x.device); }
auto members(Is<Placement::Copy> auto& x) {
  return std::tie(x.value, x.source, x.target, x.reason, x.type, x.bytes);
}
auto members(Is<Placement::Fallback> auto& x) { return std::tie(x.node, x.op_type, x.device); }
auto members(Is<Placement> auto& x) {
  return std::tie(x.default_device, x.strict, x.nodes, x.copies, x.fallbacks);
}
auto members(Is<PlacementReport> auto& x) { return std::tie(x.devices, x.placement); }
template <class Pair>
requires requires(Pair& x) { x.second; }
auto members(Pair& x) { return std::tie(x.first, x.second); }

void require(bool holds) {
  if (!holds) fail(ErrorKind::kRpc, "a message about a session is malformed");
}

bool is_index(int64_t index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

void check(const auto& /*any*/) {}
void check(const DeclaredType& type) {
  require(type.kind <= TypeKind::kSequence && static_cast<size_t>(type.dtype) < kDTypeCount);
}
void check(const Signature& signature) {
  require(signature.required_inputs <= signature.inputs.size());
}
void check(const RemoteRun& run) { require(run.timeout_seconds.value_or(0) >= 0); }
void check(const Profile& profile) {
  require(profile.runs > 0);
  for (const ProfileSpan& span : profile.spans)
    require(is_index(span.kernel, profile.kernels.size()) && span.thread >= 0);
}
void check(const PlacementReport& report) {
  const auto is_device = [&](int32_t index) { return is_index(index, report.devices.size()); };
  const Placement& placement = report.placement;
  require(is_device(placement.default_device));
  for (const auto& node : placement.nodes)
    require(is_device(node.requested) && is_device(node.device));
  for (const auto& copy : placement.copies)
    require(is_device(copy.source) && is_device(copy.target));
  for (const auto& fallback : placement.fallbacks) require(is_device(fallback.device));
}

template <class T>
concept Whole = std::is_integral_v<T> || std::is_enum_v<T>;
template <class T>
concept Optional = requires(const T& x) {
  x.has_value();
};
template <class T>
concept Map = requires {
  typename T::mapped_type;
};

template <class T>
Value to_value(const T& x) {
  if constexpr (Whole<T>) {
    return static_cast<int64_t>(x);
  } else if constexpr (Is<T, double> || Is<T, std::string>) {
    return x;
  } else if constexpr (Optional<T>) {
    return x ? to_value(*x) : Value();
  } else if constexpr (std::ranges::range<T>) {
    Value::List items;
    for (const auto& item : x) items.push_back(to_value(item));
    return items;
  } else {
    return std::apply([](const auto&... member) { return Value::List{to_value(member)...}; },
                      members(x));
  }
}

template <class T>
T from_value(const Value& value) {
  T x{};
  if constexpr (Whole<T>) {
    x = static_cast<T>(value.as_int());
    require(static_cast<int64_t>(x) == value.as_int());
  } else if constexpr (Is<T, double>) {
    x = value.as_double();
  } else if constexpr (Is<T, std::string>) {
    x = value.as_string();
  } else if constexpr (Optional<T>) {
    if (!value.is_none()) x = from_value<typename T::value_type>(value);
  } else if constexpr (Map<T>) {
    for (const Value& item : value.as_list())
      x.insert(from_value<std::pair<typename T::key_type, typename T::mapped_type>>(item));
  } else if constexpr (std::ranges::range<T>) {
    for (const Value& item : value.as_list())
      x.push_back(from_value<std::ranges::range_value_t<T>>(item));
  } else {
    require(value.as_list().size() == std::tuple_size_v<decltype(members(x))>);
    const Value* next = value.as_list().data();
    std::apply(
        [&]<class... Member>(Member&... member) { ((member = from_value<Member>(*next++)), ...); },
        members(x));
    check(x);
  }
  return x;
}

}  // namespace

template <class Message>
Value pack(const Message& message) {
  return to_value(message);
}

template <class Message>
Message unpack(const Value& value) {
  return from_value<Message>(value);
}

template Value pack(const RemoteOptions&);
template Value pack(const RemoteSummary&);
template Value pack(const RemoteRun&);
template Value pack(const Profile&);
template Value pack(const PlacementReport&);
template Value pack(const MemoryUse&);
template RemoteOptions unpack(const Value&);
template RemoteSummary unpack(const Value&);
template RemoteRun unpack(const Value&);
template Profile unpack(const Value&);
template PlacementReport unpack(const Value&);
template MemoryUse unpack(const Value&);

}  // namespace oarlock
