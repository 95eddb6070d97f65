#include "api/session_devices.h"

#include <algorithm>

#include "program/placement_report.h"

namespace oarlock {
namespace {

const OpenDevice* find_open(const SessionOptions& options, const std::string& name) {
  for (const auto& open : options.open_devices) {
    if (open->target.device == name) return open.get();
  }
  return nullptr;
}

Target target_among(const SessionOptions& options, const std::string& name) {
  const OpenDevice* open = find_open(options, name);
  return open ? open->target : target_for(name);
}

// Otherwise opening a file could send a run's inputs wherever its author liked. Loopback is no
// exception: a port there may be a tunnel, or another user's.
void require_named(const std::string& name, bool is_default, const SessionOptions& options) {
  if (!is_remote(name) || name == options.device || find_open(options, name)) return;
  fail(ErrorKind::kDevice,
       "this .oar file would run on '{}', and a file's word is not enough to connect to a server; "
       "if you trust it, name it with {}",
       name,
       is_default ? "device= or --device" : "the place= or --place that it was compiled with");
}

// The program's devices, with the one that the options name for its default one.
std::vector<std::string> names_to_open(const Program& program, const SessionOptions& options) {
  std::vector<std::string> names = program.devices;
  const auto index = static_cast<size_t>(program.placement.default_device);
  if (index >= names.size() || !is_host(names[kHost]))
    fail(ErrorKind::kModel, "the program is malformed: it lacks a host or its default device");
  if (options.device == "cpu") return names;
  std::string& name = names[index];
  const Target wanted = target_among(options, options.device);
  const Target compiled = target_among(options, name);
  const bool is_alike = is_host(name)
                            ? is_host(options.device)
                            : !is_host(options.device) && wanted.supports == compiled.supports &&
                                  wanted.packs_weights == compiled.packs_weights;
  if (wanted.device != name && (!is_alike || std::ranges::count(names, wanted.device) > 0)) {
    fail(ErrorKind::kInput,
         "the program was compiled for '{}', so it cannot run on '{}'; compile the model for that",
         name, options.device);
  }
  name = options.device;
  return names;
}

}  // namespace

bool is_remote(const std::string& device) { return device.starts_with("rpc:"); }

SessionDevices::SessionDevices(const Program& program, const SessionOptions& options)
    : program_(program) {
  const std::vector<std::string> wanted = names_to_open(program, options);
  for (int32_t i = 0; program.image && i < std::ssize(wanted); ++i)
    require_named(wanted[i], i == program.placement.default_device, options);
  for (const std::string& name : wanted) {
    const OpenDevice* open = find_open(options, name);
    targets_.push_back(target_among(options, name));
    devices_.push_back(open ? open->device : open_device(name));
    MemorySpace* space = devices_.back()->space();
    if (space && std::ranges::count(spaces_, space) > 0)
      fail(ErrorKind::kInput, "the device '{}' is used under two names", space->name());
    spaces_.push_back(space);
  }
}

std::vector<std::string> SessionDevices::names() const {
  std::vector<std::string> names;
  names.reserve(targets_.size());
  for (const Target& target : targets_) names.push_back(target.device);
  return names;
}

void SessionDevices::learn(const Placement& part) {
  if (targets_.size() == 1) return;
  const std::lock_guard lock(mutex_);
  if (!learned_) learned_ = program_.placement;
  if (learned_->fallbacks.empty() && !part.fallbacks.empty()) must_warn_ = true;
  merge(part, *learned_);
}

PlacementReport SessionDevices::report() const {
  const std::lock_guard lock(mutex_);
  return {names(), learned_ ? *learned_ : program_.placement};
}

std::optional<std::string> SessionDevices::take_warning() {
  if (!must_warn_.load(std::memory_order_relaxed) || !must_warn_.exchange(false)) return {};
  return fallback_warning(report());
}

}  // namespace oarlock
