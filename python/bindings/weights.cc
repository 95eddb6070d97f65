#include "weights.h"

#include <optional>
#include <vector>

#include "base/progress.h"
#include "program/quantization.h"
#include "runtime/weights/bound_weights.h"
#include "runtime/weights/cache_writer.h"
#include "runtime/weights/weight_cache.h"
#include "values.h"

namespace oarlock::python {
namespace {

Tensor to_weight(const std::string& name, nb::handle array, Lenders& lenders) {
  return to_value(array, {name, {TypeKind::kTensor}}, lenders).as_tensor();
}

nb::list to_read_only(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) {
    const nb::object array = to_python(tensor);
    array.attr("setflags")(nb::arg("write") = false);
    arrays.append(array);
  }
  return arrays;
}

// Gives read-only arrays of what `select` gives without the GIL.
template <class Select>
nb::list select_arrays(const Select& select) {
  std::vector<Tensor> tensors;
  call_engine([&] {
    tensors = select();
    for (Tensor& tensor : tensors) tensor = move_to(tensor, nullptr);
  });
  return to_read_only(tensors);
}

void load(const PythonWeightCache& self, const nb::bytes& path, bool verify) {
  const std::string source = from_python_text(path);
  call_engine([&] { self.cache->load(source, verify); });
}

nb::object get(const PythonWeightCache& self, nb::handle name) {
  const std::shared_ptr<const Weight> weight = self.cache->find(from_python_text(name));
  if (!weight) return nb::none();
  return select_arrays([&] { return std::vector{weight->get()}; })[0];
}

nb::list select_named(const PythonWeightCache& self, const nb::tuple& names) {
  std::vector<std::string> wanted;
  for (const nb::handle name : names) wanted.push_back(from_python_text(name));
  return select_arrays([&] { return self.cache->select(wanted); });
}

nb::list select_numbered(const PythonWeightCache& self, nb::handle prefix, int64_t count) {
  const std::string start = from_python_text(prefix);
  return select_arrays([&] { return self.cache->select_numbered(start, count); });
}

void update(const PythonWeightCache& self, nb::handle name, nb::handle array, bool override) {
  Lenders lenders;
  const std::string key = from_python_text(name);
  Tensor tensor = to_weight(key, array, lenders);
  call_engine([&] { self.cache->update(key, std::move(tensor), override); });
}

nb::list names(const PythonWeightCache& self) {
  nb::list list;
  for (const NamedWeight& entry : self.cache->entries()) list.append(to_python_text(entry.first));
  return list;
}

class PythonCacheWriter {
 public:
  PythonCacheWriter(const nb::bytes& folder, uint64_t shard_bytes, bool narrows,
                    nb::handle metadata, uint64_t total_bytes) {
    const std::string path = from_python_text(folder);
    progress_.emplace("saving " + path, total_bytes);
    CacheOptions options{shard_bytes, narrows ? WeightEncoding::kF32ToBf16 : WeightEncoding::kRaw,
                         from_python_text(metadata),
                         [this](uint64_t bytes) { progress_->advance(bytes); }};
    call_engine([&] { writer_.emplace(path, std::move(options)); });
  }

  void add(nb::handle name, nb::handle array) {
    Lenders lenders;
    const std::string key = from_python_text(name);
    const Tensor tensor = to_weight(key, array, lenders);
    call_engine([&] { writer_.value().add(key, tensor); });
  }

  // Unlike an array, a tensor knows its file, whose pages are let go as they are written.
  void add_from(nb::handle name, const PythonWeightCache& source) {
    const std::string key = from_python_text(name);
    const std::shared_ptr<const Weight> weight = source.cache->find(key);
    if (weight) call_engine([&] { writer_.value().add(key, weight->on_host()); });
  }

  void commit() {
    call_engine([&] { writer_.value().commit(); });
  }

  void close() {
    const EngineScope scope;
    writer_.reset();
    progress_.reset();
  }

 private:
  std::optional<Progress> progress_;
  std::optional<CacheWriter> writer_;
};

}  // namespace

nb::dict to_arrays(const BoundWeights& weights, nb::handle names) {
  const auto is_wanted = [&](const std::string& name) {
    return names.is_none() || PySequence_Contains(names.ptr(), to_python_text(name).ptr()) == 1;
  };
  nb::dict arrays;
  for (const NamedWeight& entry : weights.entries()) {
    const std::string& name = entry.first;
    const size_t suffix = name.ends_with(kQuantizedSuffix) ? kQuantizedSuffix.size() : 0;
    if (!is_wanted(name) && !is_wanted(name.substr(0, name.size() - suffix))) continue;
    arrays[to_python_text(name)] =
        select_arrays([&] { return std::vector{entry.second->get()}; })[0];
  }
  return arrays;
}

void bind_weight_cache(nb::module_& module) {
  using Self = const PythonWeightCache&;
  nb::class_<PythonWeightCache>(module, "WeightCache")
      .def("__init__",
           [](PythonWeightCache* self) {
             new (self) PythonWeightCache{std::make_shared<WeightCache>()};
           })
      .def("load", load)
      .def("get", get)
      .def("select", select_named)
      .def("select_numbered", select_numbered)
      .def("update", update)
      .def("names", names)
      .def("has",
           [](Self self, nb::handle name) {
             return self.cache->find(from_python_text(name)) != nullptr;
           })
      .def("remove", [](Self self, nb::handle name) { self.cache->remove(from_python_text(name)); })
      .def("clear", [](Self self) { self.cache->clear(); })
      .def("size", [](Self self) { return self.cache->size(); })
      .def("metadata", [](Self self) { return to_python_text(self.cache->metadata()); });
  nb::class_<PythonCacheWriter>(module, "CacheWriter")
      .def(nb::init<const nb::bytes&, uint64_t, bool, nb::handle, uint64_t>())
      .def("add", &PythonCacheWriter::add)
      .def("add_from", &PythonCacheWriter::add_from)
      .def("commit", &PythonCacheWriter::commit)
      .def("close", &PythonCacheWriter::close);
}

}  // namespace oarlock::python
