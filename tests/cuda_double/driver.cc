// Devices, contexts, memory, streams and events.
#include <bit>
#include <cstdio>
#include <cstring>

#include "runtime/sched/clock.h"
#include "tests/cuda_double/machine.h"

namespace cuda_double {
namespace {

// It differs from its ordinal, to catch one being taken for the other.
constexpr int kDevice = 7;
const auto kPrimary = std::bit_cast<Context>(uintptr_t{0xC0});

struct Event : Object {
  static constexpr const char* kKind = "event";
  bool is_timed = false;
  std::optional<Clock> clock;
  std::shared_ptr<int64_t> time;
};

void require_device(int device) {
  require(machine().is_initialized, "cuInit has not been called");
  require(device == kDevice, "not a device");
}

Stream& idle_stream(StreamId id) {
  auto& stream = machine().find<Stream>(id);
  require(!stream.captured, "the stream is being captured");
  return stream;
}

const Clock& recorded(EventId id) {
  const auto& event = machine().find<Event>(id);
  if (!event.clock) throw Violation{"the event has not been recorded"};
  return *event.clock;
}

void copy(Address target, Address source, size_t size, bool is_upload, StreamId stream) {
  require(size > 0 && machine().holds(is_upload ? target : source, size, false),
          "the copy is out of bounds on the device");
  require(machine().holds(is_upload ? source : target, size, true),
          "the host's memory is not pinned, so the copy may block");
  machine().enqueue(stream, {{target, source}, [=] {
                               machine().access(source, size, false);
                               machine().access(target, size, true);
                               std::memcpy(std::bit_cast<void*>(target),
                                           std::bit_cast<void*>(source), size);
                             }});
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED Status cuDriverGetVersion(int* version) { CALL(kInfallible, *version = 13'000); }

EXPORTED Status cuInit(unsigned flags) {
  CALL(kNothing, require(flags == 0, "flags must be 0"); machine().is_initialized = true);
}

EXPORTED Status cuGetErrorName(Status status, const char** name) {
  CALL(kInfallible,
       *name = status == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN");
}

EXPORTED Status cuGetErrorString(Status status, const char** text) {
  CALL(kInfallible, *text = status == kOutOfMemory ? "out of memory" : "unknown error");
}

EXPORTED Status cuDeviceGetCount(int* count) {
  CALL(kNothing, require_device(kDevice); *count = 1);
}

EXPORTED Status cuDeviceGet(int* device, int ordinal) {
  CALL(kNothing, require_device(kDevice + ordinal); *device = kDevice);
}

EXPORTED Status cuDeviceGetName(char* name, int size, int device) {
  CALL(kNothing, require_device(device); std::snprintf(name, size, "Double " PRELUDE_DIGEST));
}

EXPORTED Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  const std::map<int, int> known{{kSharedBytesPerBlock, 48 << 10},
                                 {kMultiprocessorCount, 2},
                                 {kCapabilityMajor, 8},
                                 {kCapabilityMinor, 0}};
  CALL(kNothing, require_device(device); require(known.contains(attribute), "unknown attribute");
       *value = known.at(attribute));
}

EXPORTED Status cuDeviceTotalMem_v2(size_t* bytes, int device) {
  CALL(kNothing, require_device(device); *bytes = size_t{8} << 30);
}

EXPORTED Status cuDevicePrimaryCtxRetain(Context* context, int device) {
  CALL(kNothing, require_device(device); ++machine().context_retains; *context = kPrimary);
}

EXPORTED Status cuDevicePrimaryCtxRelease_v2(int device) {
  CALL(kInfallible, require_device(device);
       require(machine().context_retains-- > 0, "not retained"));
}

EXPORTED Status cuCtxPushCurrent_v2(Context context) {
  CALL(kInfallible, require(context == kPrimary && machine().context_retains > 0, "not a context");
       context_stack().push_back(context));
}

EXPORTED Status cuCtxPopCurrent_v2(Context* context) {
  CALL(kContext | kInfallible, *context = context_stack().back(); context_stack().pop_back());
}

EXPORTED Status cuMemAlloc_v2(Address* address, size_t size) {
  CALL(kContext | kNoCapture, *address = machine().allocate(size, false);
       if (*address == 0) return kOutOfMemory);
}

EXPORTED Status cuMemFree_v2(Address address) {
  CALL(kContext | kNoCapture | kInfallible, machine().free(address, false));
}

EXPORTED Status cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  CALL(kContext | kNoCapture, *address = std::bit_cast<void*>(machine().allocate(size, true));
       if (!*address) return kOutOfMemory);
}

EXPORTED Status cuMemFreeHost(void* address) {
  CALL(kContext | kNoCapture | kInfallible, machine().free(std::bit_cast<Address>(address), true));
}

EXPORTED Status cuPointerGetAttribute(void* value, int attribute, Address address) {
  CALL(kContext, require(attribute == kPointerDeviceOrdinal, "unknown attribute");
       if (!machine().holds(address, 1, false)) return kInvalidValue;
       *static_cast<int*>(value) = 0);
}

EXPORTED Status cuMemcpyHtoDAsync_v2(Address target, const void* source, size_t size,
                                     StreamId stream) {
  CALL(kContext, copy(target, std::bit_cast<Address>(source), size, true, stream));
}

EXPORTED Status cuMemcpyDtoHAsync_v2(void* target, Address source, size_t size, StreamId stream) {
  CALL(kContext, copy(std::bit_cast<Address>(target), source, size, false, stream));
}

EXPORTED Status cuStreamCreate(StreamId* id, unsigned flags) {
  static int last_number = 0;
  CALL(kContext, {
    require(flags == kStreamNonBlocking, "the stream would wait for other libraries' work");
    *id = machine().add<StreamId>(std::make_shared<Stream>());
    machine().find<Stream>(*id).number = ++last_number;
  });
}

EXPORTED Status cuStreamDestroy_v2(StreamId id) {
  CALL(kContext | kInfallible, idle_stream(id); machine().remove<Stream>(id));
}

EXPORTED Status cuStreamSynchronize(StreamId id) {
  CALL(kContext | kNoCapture,
       if (std::bit_cast<uintptr_t>(id) != kLegacyStream) machine().synchronize(
           idle_stream(id).clock));
}

EXPORTED Status cuStreamWaitEvent(StreamId stream, EventId event, unsigned flags) {
  CALL(kContext, require(flags == 0, "unknown flags");
       merge(idle_stream(stream).clock, recorded(event)));
}

EXPORTED Status cuEventCreate(EventId* id, unsigned flags) {
  CALL(kContext, *id = machine().add<EventId>(std::make_shared<Event>());
       machine().find<Event>(*id).is_timed = (flags & kEventDisableTiming) == 0);
}

EXPORTED Status cuEventDestroy_v2(EventId id) {
  CALL(kContext | kInfallible, machine().remove<Event>(id));
}

EXPORTED Status cuEventRecord(EventId id, StreamId stream) {
  CALL(kContext, {
    auto& event = machine().find<Event>(id);
    const Stream& on = idle_stream(stream);
    event.time = std::make_shared<int64_t>();
    if (event.is_timed)
      machine().enqueue(stream, {{}, [time = event.time] { *time = oarlock::now_ns(); }});
    event.clock = on.clock;
  });
}

EXPORTED Status cuEventQuery(EventId id) {
  CALL(kContext | kNoCapture | kInfallible, if (!machine().has_run(recorded(id))) return kNotReady;
       machine().tell_host(recorded(id)));
}

EXPORTED Status cuEventSynchronize(EventId id) {
  CALL(kContext | kNoCapture, machine().synchronize(recorded(id)));
}

EXPORTED Status cuEventElapsedTime(float* milliseconds, EventId start, EventId end) {
  const auto time = [](EventId id) {
    const auto& event = machine().find<Event>(id);
    require(event.is_timed && machine().has_run(recorded(id)), "the event has no time");
    return *event.time;
  };
  CALL(kContext, *milliseconds = static_cast<float>(time(end) - time(start)) * 1e-6F);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double
