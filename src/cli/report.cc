#include "cli/report.h"

#include "base/wording.h"

namespace oarlock::cli {

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_rows(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += fmt::format("  {:<{}}", printable(row[i]), widths[i]);
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string type_text(const Value& value) {
  if (value.is_none()) return "none";
  if (value.is_list()) return fmt::format("a sequence of {}", value.as_list().size());
  const Tensor& tensor = value.as_tensor();
  return fmt::format("{}{}", name_of(tensor.dtype()), to_string(tensor.shape()));
}

std::string size_text(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (size < 1024) return fmt::format("{:.1f} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.1f} GiB", size);
}

Json shape_json(std::span<const int64_t> shape) {
  return std::vector<int64_t>(shape.begin(), shape.end());
}

Json inputs_json(std::span<const Declaration> declarations, std::span<const Value> inputs) {
  Json types = Json::object();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_none()) types[declarations[i].name] = type_text(inputs[i]);
  }
  return types;
}

std::string inputs_text(std::span<const Declaration> declarations, std::span<const Value> inputs) {
  std::string text;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].is_none()) continue;
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", declarations[i].name,
                        type_text(inputs[i]));
  }
  return text.empty() ? "none" : printable(text);
}

}  // namespace oarlock::cli
