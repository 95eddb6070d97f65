#include "runtime/device/device.h"

namespace oarlock {

void Queue::transfer(std::span<const Transfer> transfers, Event& done) noexcept {
  if (transfers.empty()) return done.complete();
  done.fail({ErrorKind::kInternal, "a device without memory of its own was asked to transfer"});
}

void Queue::drain(std::span<const Transfer> downloads, Event& done) noexcept {
  transfer(downloads, done);
}

double Dispatch::bytes_moved() const {
  if (plan.bytes >= 0) return plan.bytes;
  double bytes = 0;
  for (const Layout& layout : shapes.inputs) bytes += static_cast<double>(layout.bytes());
  for (const Layout& layout : shapes.outputs) bytes += static_cast<double>(layout.bytes());
  return bytes;
}

Error Dispatch::blame(const Error& error) const {
  return blame_node(error, *source_names, step->sources.empty() ? -1 : step->sources[0]);
}

Error blame_node(const Error& error, const std::vector<std::string>& source_names, int32_t source) {
  if (source < 0 || std::string_view(error.what()).starts_with("node '")) return error;
  return error.within(fmt::format("node '{}'", source_names[source]));
}

}  // namespace oarlock
