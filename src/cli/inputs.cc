#include "cli/inputs.h"

#include <algorithm>
#include <filesystem>

#include "api/model.h"
#include "base/mapped_file.h"
#include "base/text.h"
#include "base/wording.h"
#include "cli/generate.h"
#include "cli/npy.h"
#include "cli/zip.h"

namespace oarlock::cli {
namespace {

std::string_view array_name(const ZipEntry& entry) {
  const std::string_view name = entry.name;
  return name.ends_with(".npy") ? name.substr(0, name.size() - 4) : name;
}

// Their first bytes tell NumPy's formats apart. A TensorProto has no mark.
bool starts_with(const MappedFile& file, std::string_view mark) {
  const std::span<const std::byte> bytes = file.bytes();
  return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())
      .starts_with(mark);
}

class Inputs {
 public:
  Inputs(const Signature& signature, const std::vector<std::string>& arguments)
      : signature_(signature), values_(signature.inputs.size()) {
    for (const std::string& argument : arguments) {
      try {
        read(argument);
      } catch (const Error& error) {
        throw error.within(fmt::format("--input {}", argument));
      }
    }
  }

  std::vector<Value> take() { return std::move(values_); }

  std::optional<size_t> find(std::string_view name) const {
    const auto found = std::ranges::find(signature_.inputs, name, &Declaration::name);
    if (found == signature_.inputs.end()) return {};
    return found - signature_.inputs.begin();
  }

  size_t position_of(std::string_view name) const {
    if (const std::optional<size_t> position = find(name)) return *position;
    fail(ErrorKind::kInput, "unknown input '{}'{}; the model's inputs are: {}", name,
         suggestion(name, signature_.inputs, &Declaration::name), listing());
  }

 private:
  std::string listing() const {
    if (signature_.required_inputs == 0) return "none";
    return join(std::span(signature_.inputs).first(signature_.required_inputs), ", ",
                [](const Declaration& input) {
                  return fmt::format("'{}' ({})", input.name, to_string(input.type));
                });
  }

  // A name and a path may both hold '='.
  void read(const std::string& argument) {
    const size_t first = argument.find('=');
    if (first == std::string::npos) return read_file(std::nullopt, argument);
    size_t equals = first;
    while (equals != std::string::npos && !find(argument.substr(0, equals))) {
      equals = argument.find('=', equals + 1);
    }
    if (equals == std::string::npos) {
      if (std::error_code unknown; std::filesystem::exists(argument, unknown))
        return read_file(std::nullopt, argument);
      equals = first;
    }
    read_file(position_of(argument.substr(0, equals)), argument.substr(equals + 1));
  }

  void read_file(std::optional<size_t> position, const std::string& path) {
    const MappedFile file(path);
    if (starts_with(file, "PK")) return read_archive(position, list_zip(file.bytes()));
    if (starts_with(file, "\x93NUMPY") || path.ends_with(".npy")) {
      const size_t target = position ? *position : only_input();
      return set(target, parse_npy(file.bytes(), signature_.inputs[target].type.dtype));
    }
    if (!path.ends_with(".pb")) fail(ErrorKind::kInput, "it is not a .npy, .npz or .pb file");
    Initializer named = onnx::read_tensor_file(path);
    if (!position) position = find(named.name);
    set(position ? *position : only_input(), std::move(named.tensor));
  }

  void read_archive(std::optional<size_t> position, const std::vector<ZipEntry>& entries) {
    const auto parse = [this](const ZipEntry& entry, size_t target) {
      return parse_npy(extract(entry), signature_.inputs[target].type.dtype);
    };
    // NumPy's name for an array that was saved without one.
    if (!position && entries.size() == 1 && array_name(entries[0]) == "arr_0" && !find("arr_0"))
      position = only_input();
    if (!position) {
      for (const ZipEntry& entry : entries) {
        const size_t target = position_of(array_name(entry));
        set(target, parse(entry, target));
      }
      return;
    }
    const Declaration& input = signature_.inputs[*position];
    if (input.type.kind == TypeKind::kSequence) {
      Value::List items;
      for (const ZipEntry& entry : entries) items.emplace_back(parse(entry, *position));
      return set(*position, std::move(items));
    }
    const auto entry =
        entries.size() == 1 ? entries.begin() : std::ranges::find(entries, input.name, array_name);
    if (entry == entries.end()) {
      fail(ErrorKind::kInput, "it has no array '{}', only: {}", input.name,
           join(entries, ", ", array_name));
    }
    set(*position, parse(*entry, *position));
  }

  size_t only_input() const {
    if (signature_.required_inputs == 1) return 0;
    fail(ErrorKind::kInput, "write NAME=FILE to say which input it is: {}", listing());
  }

  void set(size_t position, Value value) {
    if (!values_[position].is_none()) {
      fail(ErrorKind::kInput, "input '{}' is given twice", signature_.inputs[position].name);
    }
    values_[position] = std::move(value);
  }

  const Signature& signature_;
  std::vector<Value> values_;
};

}  // namespace

std::vector<Value> read_inputs(const Signature& signature, const Options& options) {
  std::vector<Value> values = Inputs(signature, options.inputs).take();
  std::vector<std::string> missing;
  for (size_t i = 0; i < signature.required_inputs; ++i) {
    const auto& [name, type] = signature.inputs[i];
    if (values[i].is_none() && !type.optional) {
      missing.push_back(fmt::format("'{}' ({})", name, to_string(type)));
    }
  }
  if (!missing.empty()) {
    fail(ErrorKind::kInput, "missing input {}; give each with --input NAME=FILE", join(missing));
  }
  return values;
}

std::vector<Value> read_or_generate_inputs(const Signature& signature, const Options& options) {
  Inputs inputs(signature, options.inputs);
  std::map<size_t, Shape> shapes;
  for (const auto& [name, sizes] : options.shapes) {
    shapes[inputs.position_of(name)] = Shape(std::span<const int64_t>(sizes));
  }
  std::vector<Value> values = inputs.take();
  generate_inputs(signature, std::move(shapes), options.seed, values);
  return values;
}

}  // namespace oarlock::cli
