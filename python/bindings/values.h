// Between Python objects and the engine's values. Everything here needs the GIL.
#pragma once

#include "core/value.h"
#include "interpreter.h"
#include "program/source_graph.h"

namespace oarlock::python {

// Call once, when the module is imported.
void import_numpy();

// Keeps alive the arrays whose memory some values borrow.
class Lenders {
 public:
  Lenders() = default;
  Lenders(const Lenders&) = delete;
  Lenders& operator=(const Lenders&) = delete;
  ~Lenders() {
    for (PyObject* object : objects_) Py_DECREF(object);
  }

  void add(nb::handle object) {
    objects_.push_back(object.ptr());
    object.inc_ref();
  }
  // The same references, in an object that can outlive this one.
  nb::list to_list() const {
    nb::list list;
    for (PyObject* object : objects_) list.append(nb::handle(object));
    return list;
  }

 private:
  SmallVector<PyObject*, 16> objects_;
};

// Checks only that the object is the kind of thing that `input` takes: types and shapes are for
// the engine to check. An array's memory is borrowed wherever the engine can read it as it is.
Value to_value(nb::handle object, const Declaration& input, Lenders& lenders);

// A dense result, without a copy. The array owns a reference to the buffer.
nb::object to_python(const Value& value);

// None for an unknown type.
nb::object to_numpy_dtype(DType type);

}  // namespace oarlock::python
