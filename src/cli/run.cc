#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/element.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/engine.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "cli/report.h"
#include "cli/unicode.h"
#include "core/strings.h"

namespace oarlock::cli {
namespace {

constexpr int64_t kValuesShown = 8;

// Gives each output a file of its own, directly inside one folder, whatever its name holds.
class OutputFolder {
 public:
  OutputFolder(const std::string& path, std::span<const Declaration> outputs) : path_(path) {
    std::error_code error;
    std::filesystem::create_directories(path_, error);
    if (error) fail(ErrorKind::kInput, "cannot create the folder {}: {}", path, error.message());
    for (const Declaration& output : outputs) output_names_.insert(output.name);
  }

  std::string save(const std::string& name, const Tensor& tensor, bool is_item) {
    const std::string safe = safe_stem(name);
    // An output whose name needs no change has the first claim to that name.
    const auto is_free = [&](const std::string& stem) {
      const bool is_own = stem == name && !is_item;
      return (is_own || !output_names_.contains(stem)) && taken_.insert(stem).second;
    };
    std::string stem = safe;
    for (int suffix = 2; !is_free(stem); ++suffix) stem = fmt::format("{}-{}", safe, suffix);
    std::string file = path_ / (stem + ".npy");
    save_npy(tensor, file);
    return file;
  }

 private:
  static std::string safe_stem(const std::string& name) {
    constexpr size_t kMostBytes = 200;
    std::string stem;
    // Whole characters, or the report could not name the file.
    for (char32_t code : to_utf32(name)) {
      const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0);
      if (is_control || code == '/' || code == '\\') code = '_';
      const std::string bytes = to_utf8({&code, 1});
      if (stem.size() + bytes.size() > kMostBytes) break;
      stem += bytes;
    }
    if (stem.starts_with('.')) stem[0] = '_';
    return stem;
  }

  std::filesystem::path path_;
  std::set<std::string> output_names_;
  std::set<std::string> taken_;
};

Json element_json(const Tensor& tensor, int64_t index) {
  const DType type = tensor.dtype();
  if (type == DType::kString) return text_of(tensor.data<StringRef>()[index]);
  const std::byte* element = tensor.data() + index * size_of(type);
  if (is_float(type)) return load_as_double(type, element);
  const int64_t number = load_as_int(type, element);
  if (type == DType::kBool) return number != 0;
  return type == DType::kUInt64 ? Json(static_cast<uint64_t>(number)) : Json(number);
}

// The least, the greatest and the mean leave NaN out.
void add_statistics(const Tensor& tensor, Json& summary) {
  double least = INFINITY;
  double greatest = -INFINITY;
  double sum = 0;
  int64_t nans = 0;
  const int64_t count = tensor.count();
  for (int64_t i = 0; i < count; ++i) {
    const double x = load_as_double(tensor.dtype(), tensor.data() + i * size_of(tensor.dtype()));
    if (std::isnan(x)) {
      ++nans;
      continue;
    }
    least = std::min(least, x);
    greatest = std::max(greatest, x);
    sum += x;
  }
  if (nans < count) {
    summary["min"] = least;
    summary["max"] = greatest;
    summary["mean"] = sum / static_cast<double>(count - nans);
  }
  if (nans > 0) summary["nan_count"] = nans;
}

Json summarize(const std::string& name, const Value& value, OutputFolder* folder,
               bool is_item = false) {
  Json summary = {{"name", name}, {"type", type_text(value)}};
  if (value.is_list()) {
    Json items = Json::array();
    for (const Value& item : value.as_list()) {
      items.push_back(summarize(fmt::format("{}.{}", name, items.size()), item, folder, true));
    }
    summary["items"] = std::move(items);
  }
  if (!value.is_tensor()) return summary;
  const Tensor& tensor = value.as_tensor();
  summary["dtype"] = name_of(tensor.dtype());
  summary["shape"] = shape_json(tensor.shape());
  if (tensor.dtype() != DType::kString) add_statistics(tensor, summary);
  summary["first"] = Json::array();
  for (int64_t i = 0; i < std::min(tensor.count(), kValuesShown); ++i) {
    summary["first"].push_back(element_json(tensor, i));
  }
  summary["count"] = tensor.count();
  if (folder) summary["file"] = folder->save(name, tensor, is_item);
  return summary;
}

std::string element_text(const Json& element) {
  if (element.is_number_float()) return fmt::format("{:.6g}", element.get<double>());
  return element.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string contents_text(const Json& summary) {
  if (summary.contains("file")) return summary["file"].get<std::string>();
  if (!summary.contains("first")) return "";
  const std::string first = join(summary["first"], ", ", element_text);
  if (summary["count"].get<int64_t>() <= kValuesShown) return fmt::format("[{}]", first);
  std::string text = fmt::format("[{}, ...]", first);
  for (const char* key : {"min", "max", "mean", "nan_count"}) {
    if (summary.contains(key)) text += fmt::format("  {} {}", key, element_text(summary[key]));
  }
  return text;
}

void add_rows(const Json& summaries, std::vector<std::vector<std::string>>& rows) {
  for (const Json& summary : summaries) {
    rows.push_back({summary["name"].get<std::string>(), summary["type"].get<std::string>(),
                    contents_text(summary)});
    if (summary.contains("items")) add_rows(summary["items"], rows);
  }
}

}  // namespace

ExitStatus run_command(const Options& options) {
  const OpenModel model = open_model(options);
  const AnySession& session = *model.session;
  const Signature& signature = session.signature();
  const std::vector<Value> inputs = read_inputs(signature, options);
  std::optional<OutputFolder> folder;
  if (!options.output_dir.empty()) folder.emplace(options.output_dir, signature.outputs);

  const std::vector<Value> outputs = [&] {
    const Progress progress("running");
    return run_once(session, inputs, options);
  }();
  Json summaries = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    summaries.push_back(
        summarize(signature.outputs[i].name, outputs[i], folder ? &*folder : nullptr));
  }
  if (options.json) {
    print_json({{"outputs", std::move(summaries)}});
  } else {
    std::vector<std::vector<std::string>> rows;
    add_rows(summaries, rows);
    print_rows(rows);
  }
  return kDone;
}

}  // namespace oarlock::cli
