// cuBLASLt's column-major product, which insists on full precision and on promises being kept.
#include <bit>
#include <cstring>

#include "base/element.h"
#include "tests/cuda_double/machine.h"

namespace cuda_double {
namespace {

using oarlock::DType;

struct Handle : Object {
  static constexpr const char* kKind = "cuBLASLt handle";
};

struct Settings : Object {
  std::map<int, uint64_t> values;

  uint64_t get(int attribute, uint64_t otherwise) const {
    return values.contains(attribute) ? values.at(attribute) : otherwise;
  }
  void set(int attribute, const void* value, size_t size, const std::map<int, size_t>& sizes) {
    require(sizes.contains(attribute) && sizes.at(attribute) == size, "no attribute of that size");
    std::memcpy(&(values[attribute] = 0), value, size);
  }
};

struct Description : Settings {
  static constexpr const char* kKind = "description";
  bool is_wide = false;
};

struct Preference : Settings {
  static constexpr const char* kKind = "preference";
};

struct Layout : Settings {
  static constexpr const char* kKind = "layout";
  DType dtype = DType::kUnknown;
  uint64_t rows = 0, columns = 0, leading = 0;

  uint64_t batch() const { return get(lt::kBatchCount, 1); }
  uint64_t offset(uint64_t matrix, uint64_t row, uint64_t column) const {
    return (matrix * get(lt::kBatchStride, 0) + row + column * leading) * size_of(dtype);
  }
  size_t bytes() const { return offset(batch() - 1, rows - 1, columns - 1) + size_of(dtype); }
};

struct Product {
  Layout a, b, c;
  bool transposes_a, transposes_b;

  Product(void* description, void* a_id, void* b_id, void* c_id, void* d_id)
      : a(machine().find<Layout>(a_id)),
        b(machine().find<Layout>(b_id)),
        c(machine().find<Layout>(c_id)),
        transposes_a(machine().find<Description>(description).get(lt::kTransposeA, 0) == 1),
        transposes_b(machine().find<Description>(description).get(lt::kTransposeB, 0) == 1) {
    require(c_id == d_id, "C and D differ");
    require(a.dtype == c.dtype && b.dtype == c.dtype &&
                machine().find<Description>(description).is_wide == (c.dtype == DType::kFloat64),
            "the types differ");
    require(a.batch() == c.batch() && b.batch() == c.batch(), "the batches differ");
    require((transposes_a ? a.columns : a.rows) == c.rows &&
                (transposes_b ? b.rows : b.columns) == c.columns &&
                (transposes_b ? b.columns : b.rows) == depth(),
            "the sizes differ");
  }

  uint64_t depth() const { return transposes_a ? a.rows : a.columns; }

  void compute(Address a_at, Address b_at, Address c_at) const {
    machine().access(a_at, a.bytes(), false);
    machine().access(b_at, b.bytes(), false);
    machine().access(c_at, c.bytes(), true);
    const auto load = [&](Address at) {
      return load_as_double(c.dtype, std::bit_cast<std::byte*>(at));
    };
    for (uint64_t index = 0; index < c.batch() * c.rows * c.columns; ++index) {
      const uint64_t i = index % c.rows;
      const uint64_t j = index / c.rows % c.columns;
      const uint64_t m = index / c.rows / c.columns;
      double sum = 0;
      for (uint64_t k = 0; k < depth(); ++k) {
        sum += load(a_at + (transposes_a ? a.offset(m, k, i) : a.offset(m, i, k))) *
               load(b_at + (transposes_b ? b.offset(m, j, k) : b.offset(m, k, j)));
      }
      store_double(c.dtype, std::bit_cast<std::byte*>(c_at + c.offset(m, i, j)), sum);
    }
  }
};

bool equals(const void* scale, bool is_wide, double value) {
  return (is_wide ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale)) ==
         value;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED const char* cublasLtGetStatusString(int) { return "an internal operation failed"; }

EXPORTED int cublasLtCreate(void** id) {
  CALL(kContext | kNoCapture, *id = machine().add<void*>(std::make_shared<Handle>()));
}
EXPORTED int cublasLtDestroy(void* id) {
  CALL(kContext | kNoCapture | kInfallible, machine().remove<Handle>(id));
}

EXPORTED int cublasLtMatmulDescCreate(void** id, int compute, int scale) {
  CALL(kNothing, {
    const bool is_wide = compute == lt::kComputeFloat64;
    require(is_wide || compute == lt::kComputeFloat32, "it may lower the precision");
    require(scale == (is_wide ? lt::kFloat64 : lt::kFloat32), "the scale has the wrong type");
    *id = machine().add<void*>(std::make_shared<Description>());
    machine().find<Description>(*id).is_wide = is_wide;
  });
}
EXPORTED int cublasLtMatmulDescSetAttribute(void* id, int attribute, const void* value,
                                            size_t size) {
  CALL(kNothing, machine().find<Description>(id).set(attribute, value, size,
                                                     {{lt::kTransposeA, 4}, {lt::kTransposeB, 4}}));
}
EXPORTED int cublasLtMatmulDescDestroy(void* id) {
  CALL(kInfallible, machine().remove<Description>(id));
}

EXPORTED int cublasLtMatrixLayoutCreate(void** id, int type, uint64_t rows, uint64_t columns,
                                        int64_t leading) {
  const std::map<int, DType> types{{lt::kFloat32, DType::kFloat32},
                                   {lt::kFloat64, DType::kFloat64}};
  CALL(kNothing, {
    require(types.contains(type), "unknown type");
    require(rows > 0 && columns > 0 && std::cmp_greater_equal(leading, rows),
            "the columns overlap");
    *id = machine().add<void*>(std::make_shared<Layout>());
    auto& layout = machine().find<Layout>(*id);
    layout.dtype = types.at(type);
    layout.rows = rows;
    layout.columns = columns;
    layout.leading = leading;
  });
}
EXPORTED int cublasLtMatrixLayoutSetAttribute(void* id, int attribute, const void* value,
                                              size_t size) {
  CALL(kNothing, machine().find<Layout>(id).set(attribute, value, size,
                                                {{lt::kBatchCount, 4}, {lt::kBatchStride, 8}}));
}
EXPORTED int cublasLtMatrixLayoutDestroy(void* id) {
  CALL(kInfallible, machine().remove<Layout>(id));
}

EXPORTED int cublasLtMatmulPreferenceCreate(void** id) {
  CALL(kNothing, *id = machine().add<void*>(std::make_shared<Preference>()));
}
EXPORTED int cublasLtMatmulPreferenceSetAttribute(void* id, int attribute, const void* value,
                                                  size_t size) {
  const std::map<int, size_t> sizes{{lt::kWorkspaceBytes, 8}, {lt::kReductionSchemes, 4},
                                    {lt::kAlignmentA, 4},     {lt::kAlignmentB, 4},
                                    {lt::kAlignmentC, 4},     {lt::kAlignmentD, 4},
                                    {lt::kImplementations, 8}};
  CALL(kNothing, machine().find<Preference>(id).set(attribute, value, size, sizes));
}
EXPORTED int cublasLtMatmulPreferenceDestroy(void* id) {
  CALL(kInfallible, machine().remove<Preference>(id));
}

// The algorithm takes all that it is offered: alignments and workspace.
EXPORTED int cublasLtMatmulAlgoGetHeuristic(void* handle, void* description, void* a, void* b,
                                            void* c, void* d, void* preference, int /*wanted*/,
                                            lt::Heuristic* best, int* found) {
  CALL(kContext, {
    machine().find<Handle>(handle);
    const Product product(description, a, b, c, d);
    const auto& wishes = machine().find<Preference>(preference);
    require((wishes.get(lt::kImplementations, ~uint64_t{0}) & lt::kInputTf32) == 0,
            "TF32 is allowed");
    require(wishes.get(lt::kReductionSchemes, 7) == lt::kReduceInComputeType,
            "partial sums may be rounded");
    *best = {};
    best->algorithm = {
        {wishes.get(lt::kAlignmentA, 256), wishes.get(lt::kAlignmentB, 256),
         std::max(wishes.get(lt::kAlignmentC, 256), wishes.get(lt::kAlignmentD, 256)),
         wishes.get(lt::kWorkspaceBytes, 0)}};
    *found = 1;
  });
}

EXPORTED int cublasLtMatmul(void* handle, void* description, const void* alpha, Address a,
                            void* a_layout, Address b, void* b_layout, const void* beta, Address c,
                            void* c_layout, Address d, void* d_layout,
                            const lt::Algorithm* algorithm, Address workspace,
                            size_t workspace_bytes, StreamId stream) {
  CALL(kContext, {
    machine().find<Handle>(handle);
    const Product product(description, a_layout, b_layout, c_layout, d_layout);
    const bool is_wide = product.c.dtype == DType::kFloat64;
    require(equals(alpha, is_wide, 1) && equals(beta, is_wide, 0) && c == d,
            "it is not a plain product");
    const uint64_t* needs = algorithm->data;
    require(a % needs[0] == 0 && b % needs[1] == 0 && c % needs[2] == 0, "a matrix is misaligned");
    require(machine().holds(a, product.a.bytes(), false) &&
                machine().holds(b, product.b.bytes(), false) &&
                machine().holds(c, product.c.bytes(), false),
            "a matrix is out of bounds");
    require(workspace_bytes >= needs[3] && workspace % 256 == 0, "the workspace will not do");
    Work work{{a, b, c}, [=] {
                if (workspace_bytes > 0) machine().access(workspace, workspace_bytes, true);
                product.compute(a, b, c);
              }};
    if (workspace_bytes > 0) work.pointers.push_back(workspace);
    machine().enqueue(stream, std::move(work));
  });
}
// NOLINTEND(readability-identifier-naming)

}  // namespace cuda_double
