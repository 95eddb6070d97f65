// `oarlock weights pack`, `list` and `verify`.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>

#include "api/model.h"
#include "api/saved_program.h"
#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/wording.h"
#include "cli/commands.h"
#include "cli/npy.h"
#include "cli/report.h"
#include "cli/zip.h"
#include "runtime/weights/cache_writer.h"
#include "runtime/weights/weight_files.h"

namespace oarlock::cli {
namespace {

// The tensors to pack, each read when its turn comes.
struct Source {
  struct Item {
    std::string name;
    uint64_t bytes = 0;
    std::function<Tensor()> read;
  };
  std::vector<Item> items;
  std::string metadata = "{}";
};

Source from_weight_files(const std::string& path) {
  const WeightFiles files = open_weight_files(path);
  files.check_present();
  Source source{{}, files.metadata};
  for (const StoredWeight& weight : files.weights)
    source.items.push_back(
        {weight.name, weight.layout.bytes(), [weight] { return weight.read(true); }});
  return source;
}

Source from_npz(const std::shared_ptr<const MappedFile>& file) {
  Source source;
  for (const ZipEntry& entry : list_zip(file->bytes())) {
    if (!entry.name.ends_with(".npy")) {
      fail(ErrorKind::kInput,
           "'{}' is a zip archive, but not an .npz file: it holds '{}'. If it is a PyTorch "
           "checkpoint, save that as safetensors",
           file->path(), entry.name);
    }
    const auto read = [file, entry] {
      try {
        const std::vector<std::byte> contents = extract(entry);
        file->evict(entry.stored.data() - file->bytes().data(), entry.stored.size());
        return parse_npy(contents, DType::kUnknown);
      } catch (const Error& error) {
        throw error.within(fmt::format("{}: '{}'", file->path(), entry.name));
      }
    };
    source.items.push_back({entry.name.substr(0, entry.name.size() - 4), entry.size, read});
  }
  return source;
}

Source from_onnx(const std::string& path) {
  Source source;
  for (const Initializer& weight : weights_of(onnx::read_model_file(path))) {
    source.items.push_back(
        {weight.name, weight.tensor.layout.bytes(), [tensor = weight.tensor] { return tensor; }});
  }
  return source;
}

Source open_source(const std::string& path) {
  std::error_code unknown;
  if (std::filesystem::is_directory(path, unknown)) return from_weight_files(path);
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file->bytes().data()),
                               file->bytes().size());
  if (bytes.starts_with("PK")) return from_npz(file);
  if (is_saved_program(file->bytes()))
    fail(ErrorKind::kInput, "'{}' is compiled already; pack the weights of its ONNX model", path);
  const bool lists_weights =
      path.ends_with(".json") || path.ends_with(".safetensors") || is_safetensors(bytes);
  return lists_weights ? from_weight_files(path) : from_onnx(path);
}

uint64_t stored_bytes(const WeightFiles& files) {
  uint64_t total = 0;
  for (const auto& shard : files.shards) total += shard->expected().bytes;
  return total;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string summary_text(size_t tensors, size_t shards, uint64_t bytes) {
  return fmt::format("{} in {}, {}", counted(tensors, "tensor"), counted(shards, "shard"),
                     size_text(bytes));
}

std::string file_name(const Shard& shard) { return std::filesystem::path(shard.path()).filename(); }

CacheSummary pack(const Source& source, const Options& options) {
  constexpr double kLargestShard = 0x1p60;
  uint64_t total = 0;
  for (const Source::Item& item : source.items) total += item.bytes;
  Progress progress("packing", total);
  const double shard_bytes = std::min(std::ceil(options.shard_mb * 0x1p20), kLargestShard);
  CacheWriter writer(
      options.output_dir,
      {static_cast<uint64_t>(shard_bytes), encoding_from_name(options.encoding).value(),
       source.metadata, [&](uint64_t bytes) { progress.advance(bytes); }});
  for (const Source::Item& item : source.items) writer.add(item.name, item.read());
  return writer.commit();
}

// One for each shard; empty if it is sound.
std::vector<std::string> find_faults(const WeightFiles& files) {
  Progress progress("verifying", stored_bytes(files));
  std::vector<std::string> faults;
  for (const auto& shard : files.shards) {
    try {
      shard->check_md5([&](uint64_t bytes) { progress.advance(bytes); });
      faults.emplace_back();
    } catch (const Error& fault) {
      faults.emplace_back(fault.what());
    }
  }
  return faults;
}

}  // namespace

ExitStatus weights_pack_command(const Options& options) {
  const CacheSummary summary = pack(open_source(options.weights), options);
  if (options.json) {
    print_json({{"folder", options.output_dir},
                {"tensors", summary.tensors},
                {"shards", summary.shards},
                {"bytes", summary.bytes}});
  } else {
    fmt::print("{}: {}\n", options.output_dir,
               summary_text(summary.tensors, summary.shards, summary.bytes));
  }
  return kDone;
}

ExitStatus weights_list_command(const Options& options) {
  const WeightFiles files = open_weight_files(options.weights);
  if (options.json) {
    Json tensors = Json::array();
    for (const StoredWeight& weight : files.weights) {
      tensors.push_back({{"name", weight.name},
                         {"dtype", name_of(weight.layout.dtype)},
                         {"shape", shape_json(weight.layout.shape)},
                         {"encoding", name_of(weight.encoding)},
                         {"bytes", weight.bytes},
                         {"shard", file_name(*weight.shard)},
                         {"offset", weight.offset}});
    }
    print_json({{"tensors", std::move(tensors)},
                {"shards", files.shards.size()},
                {"bytes", stored_bytes(files)},
                {"metadata", Json::parse(files.metadata)}});
  } else {
    std::vector<std::vector<std::string>> rows;
    rows.reserve(files.weights.size());
    for (const StoredWeight& weight : files.weights) {
      rows.push_back(
          {weight.name,
           fmt::format("{}{}", name_of(weight.layout.dtype), to_string(weight.layout.shape)),
           size_text(weight.bytes), std::string(name_of(weight.encoding)),
           file_name(*weight.shard)});
    }
    print_rows(rows);
    fmt::print("{}\n", summary_text(rows.size(), files.shards.size(), stored_bytes(files)));
  }
  files.check_present();
  return kDone;
}

ExitStatus weights_verify_command(const Options& options) {
  const WeightFiles files = open_weight_files(options.weights);
  const std::vector<std::string> faults = find_faults(files);
  Json shards = Json::array();
  size_t faulty = 0;
  size_t unchecked = 0;
  for (size_t i = 0; i < faults.size(); ++i) {
    const bool has_checksum = !files.shards[i]->expected().md5.empty();
    shards.push_back({{"shard", file_name(*files.shards[i])},
                      {"has_checksum", has_checksum},
                      {"fault", faults[i].empty() ? Json() : Json(faults[i])}});
    unchecked += has_checksum ? 0 : 1;
    faulty += faults[i].empty() ? 0 : 1;
    if (!faults[i].empty()) fmt::print(stderr, "oarlock: {}\n", printable(faults[i]));
  }
  if (options.json) {
    print_json({{"ok", faulty == 0}, {"tensors", files.weights.size()}, {"shards", shards}});
  } else if (faulty > 0) {
    fmt::print("{}: {} of {} faulty\n", options.weights, faulty, counted(faults.size(), "shard"));
  } else {
    fmt::print("{}: ok, {}\n", options.weights,
               summary_text(files.weights.size(), faults.size(), stored_bytes(files)));
    if (unchecked > 0)
      fmt::print("Only sizes were checked in {} without a checksum.\n",
                 counted(unchecked, "shard"));
  }
  return faulty == 0 ? kDone : kFailed;
}

}  // namespace oarlock::cli
