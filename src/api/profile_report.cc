#include "api/profile_report.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "base/error.h"

namespace oarlock {
namespace {

using Json = nlohmann::ordered_json;

// Names come from the model's file, and need not be UTF-8.
std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

struct Row {
  std::string label;
  std::string detail;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;

  template <class Figures>
  void add(const Figures& figures) {
    calls += figures.calls;
    seconds += figures.seconds;
    flops += figures.flops;
    bytes += figures.bytes;
  }
};

std::string node_label(const KernelProfile& kernel) {
  if (kernel.nodes.empty()) return "-";
  if (kernel.nodes.size() == 1) return kernel.nodes[0];
  return fmt::format("{} (+{})", kernel.nodes[0], kernel.nodes.size() - 1);
}

void sort_slowest_first(std::vector<Row>& rows) {
  std::ranges::stable_sort(rows, std::greater(), &Row::seconds);
}

std::vector<Row> rows_by_kernel(const Profile& profile) {
  std::map<std::pair<std::string, std::string>, Row> groups;
  for (const KernelProfile& kernel : profile.kernels) {
    const std::string place = kernel.backend == kernel.device
                                  ? kernel.device
                                  : fmt::format("{} ({})", kernel.device, kernel.backend);
    groups.try_emplace({kernel.kernel, place}, Row{kernel.kernel, place}).first->second.add(kernel);
  }
  std::vector<Row> rows;
  rows.reserve(groups.size());
  for (const auto& group : groups) rows.push_back(group.second);
  sort_slowest_first(rows);
  return rows;
}

std::vector<Row> rows_by_node(const Profile& profile, size_t limit) {
  std::vector<Row> rows;
  rows.reserve(profile.kernels.size());
  for (const KernelProfile& kernel : profile.kernels) {
    rows.push_back({node_label(kernel), fmt::format("{} {}", kernel.kernel, kernel.shapes)});
    rows.back().add(kernel);
  }
  sort_slowest_first(rows);
  if (rows.size() > limit) {
    Row rest{fmt::format("({} more)", rows.size() - limit)};
    for (size_t i = limit; i < rows.size(); ++i) rest.add(rows[i]);
    rows.resize(limit);
    rows.push_back(rest);
  }
  return rows;
}

std::string giga_rate(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.1f}", amount / seconds / 1e9) : "-";
}

std::string table(const std::vector<Row>& rows, std::string_view label, std::string_view detail,
                  double runs) {
  size_t width = label.size();
  double total = 0;
  for (const Row& row : rows) {
    width = std::max(width, row.label.size());
    total += row.seconds;
  }
  std::string text = fmt::format("{:<{}} {:>7} {:>10} {:>6} {:>8} {:>7}  {}\n", label, width,
                                 "Calls", "ms", "Share", "GFLOP/s", "GB/s", detail);
  for (const Row& row : rows) {
    text +=
        fmt::format("{:<{}} {:>7.7g} {:>10.3f} {:>5.1f}% {:>8} {:>7}  {}\n", row.label, width,
                    static_cast<double>(row.calls) / runs, row.seconds / runs * 1e3,
                    total > 0 ? row.seconds / total * 100 : 0.0, giga_rate(row.flops, row.seconds),
                    giga_rate(row.bytes, row.seconds), row.detail);
  }
  return text;
}

Json lane_name(std::string_view what, size_t device, int thread, const std::string& name) {
  return {
      {"name", what}, {"ph", "M"}, {"pid", device}, {"tid", thread}, {"args", {{"name", name}}}};
}

// Event by event: a million of them as one JSON value would take a gigabyte.
void write_trace(const Profile& profile, std::ostream& out) {
  std::string_view separator = "\n";
  const auto write = [&](const Json& event) {
    out << std::exchange(separator, ",\n") << dump(event);
  };
  std::map<std::string, size_t> devices;
  std::set<std::pair<size_t, int>> lanes;
  out << R"({"displayTimeUnit": "ms", "traceEvents": [)";
  for (const ProfileSpan& span : profile.spans) {
    const KernelProfile& kernel = profile.kernels.at(span.kernel);
    const auto [entry, is_new_device] = devices.try_emplace(kernel.device, devices.size());
    const size_t device = entry->second;
    if (is_new_device) write(lane_name("process_name", device, span.thread, kernel.device));
    if (lanes.emplace(device, span.thread).second) {
      write(lane_name("thread_name", device, span.thread, fmt::format("thread {}", span.thread)));
    }
    write({{"name", kernel.kernel},
           {"cat", span.helping ? "help" : "kernel"},
           {"ph", "X"},
           {"pid", device},
           {"tid", span.thread},
           {"ts", span.start * 1e6},
           {"dur", span.seconds * 1e6},
           {"args", {{"nodes", kernel.nodes}, {"shapes", kernel.shapes}}}});
  }
  out << "\n]}\n";
}

}  // namespace

std::string profile_table(const Profile& profile, size_t max_nodes) {
  const double runs = std::max(profile.runs, 1);
  double in_kernels = 0;
  for (const KernelProfile& kernel : profile.kernels) in_kernels += kernel.seconds;
  return fmt::format("{:.3f} ms a run, {:.3f} ms in kernels (runs: {}, threads: {})\n\n{}\n{}",
                     profile.seconds / runs * 1e3, in_kernels / runs * 1e3, profile.runs,
                     profile.threads, table(rows_by_kernel(profile), "Kernel", "Device", runs),
                     table(rows_by_node(profile, max_nodes), "Node", "Kernel", runs));
}

std::string profile_json(const Profile& profile) {
  Json kernels = Json::array();
  for (const KernelProfile& kernel : profile.kernels) {
    kernels.push_back({{"kernel", kernel.kernel},
                       {"node", kernel.nodes.empty() ? "" : kernel.nodes[0]},
                       {"nodes", kernel.nodes},
                       {"backend", kernel.backend},
                       {"device", kernel.device},
                       {"shapes", kernel.shapes},
                       {"calls", kernel.calls},
                       {"seconds", kernel.seconds},
                       {"flops", kernel.flops},
                       {"bytes", kernel.bytes}});
  }
  return dump({{"runs", profile.runs},
               {"threads", profile.threads},
               {"seconds", profile.seconds},
               {"kernels", std::move(kernels)}},
              2);
}

void save_chrome_trace(const Profile& profile, const std::string& path) {
  std::ofstream out(path);
  if (out) {
    write_trace(profile, out);
    out.close();
  }
  if (!out) {
    fail(ErrorKind::kInput, "cannot write {}: {}", path, std::generic_category().message(errno));
  }
}

}  // namespace oarlock
