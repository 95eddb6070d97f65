#include "backends/cuda/blas.h"

#include <bit>
#include <limits>

#include "backends/cuda/toolkit.h"
#include "backends/gpu/device/environment.h"

namespace oarlock::cuda {
namespace {

using gpu::ProductShape;

// A decoder has new shapes at every token.
constexpr size_t kMostPlans = 4096;

template <class Function, class... Args>
void call_blas(const Function& function, Args... args) {
  if (const int status = function(args...); status != 0)
    fail(ErrorKind::kDevice, "{} failed: {}", Function::kName, lt::api()->error_text(status));
}

template <class T, auto Destroy>
struct Destroyer {
  void operator()(T object) const { (lt::api()->*Destroy)(object); }
};
template <class T, auto Destroy>
using Descriptor = std::unique_ptr<std::remove_pointer_t<T>, Destroyer<T, Destroy>>;

using Description = Descriptor<lt::Description, &lt::Api::destroy_description>;
using MatrixLayout = Descriptor<lt::MatrixLayout, &lt::Api::destroy_layout>;
using Preference = Descriptor<lt::Preference, &lt::Api::destroy_preference>;

template <class Object, class Function, class... Args>
Object create(const Function& function, Args... args) {
  typename Object::pointer object = nullptr;
  call_blas(function, &object, args...);
  return Object(object);
}

template <class Function, class Object, class T>
void set(const Function& function, const Object& object, int attribute, T value) {
  call_blas(function, object.get(), attribute, &value, sizeof(value));
}

std::optional<int> element_type(DType dtype) {
  if (dtype == DType::kFloat32) return lt::kFloat32;
  if (dtype == DType::kFloat64) return lt::kFloat64;
  return std::nullopt;
}

bool is_expressible(const ProductShape& p) {
  const auto is_plain = [](const ProductShape::Operand& matrix, int64_t rows, int64_t columns) {
    return matrix.leading >= (matrix.is_transposed ? rows : columns) && matrix.batch_stride >= 0;
  };
  const int64_t largest =
      std::max({p.batch, p.rows, p.columns, p.depth, p.a.leading, p.b.leading, p.c.leading});
  return element_type(p.dtype) && largest <= std::numeric_limits<int32_t>::max() &&
         !p.c.is_transposed && is_plain(p.a, p.rows, p.depth) &&
         is_plain(p.b, p.depth, p.columns) && is_plain(p.c, p.rows, p.columns);
}

// To the library, which is column-major, a row-major matrix is its own transpose.
MatrixLayout layout_of(const ProductShape& product, const ProductShape::Operand& matrix,
                       int64_t rows, int64_t columns) {
  const lt::Api& api = *lt::api();
  if (matrix.is_transposed) std::swap(rows, columns);
  auto layout = create<MatrixLayout>(api.create_layout, element_type(product.dtype).value_or(0),
                                     columns, rows, matrix.leading);
  if (product.batch > 1) {
    set(api.set_layout, layout, lt::kBatchCount, static_cast<int32_t>(product.batch));
    set(api.set_layout, layout, lt::kBatchStride, matrix.batch_stride);
  }
  return layout;
}

}  // namespace

const lt::Api* lt::api() {
  static const Api* const loaded =
      gpu::load_optional<Api>("OARLOCK_CUBLASLT_LIBRARY", toolkit_candidates("cublasLt", "cublas"));
  return loaded;
}

// The workspace is as large as NVIDIA recommends.
BlasLibrary::BlasLibrary(Context context, int capability)
    : context(context),
      workspace_bytes(size_t{capability >= 90 ? 32U : 4U} << 20),
      is_enabled_(gpu::switch_from_environment("OARLOCK_GPU_BLAS", true)) {}

BlasLibrary::~BlasLibrary() {
  if (handle_) release(context, lt::api()->destroy, handle_);
}

lt::Handle BlasLibrary::handle() {
  if (!is_enabled_ || !lt::api()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (!handle_ && lt::api()->create(&handle_) != 0) handle_ = nullptr;
  return handle_;
}

// It computes the transpose of c, from those of b and a. So the library's A is b, and its B is a.
struct Multiplier::Plan {
  Description description;
  MatrixLayout a, b, c;
  lt::Algorithm algorithm{};
};

Multiplier::Multiplier(BlasLibrary& library) : library_(library) {}
Multiplier::~Multiplier() = default;

std::unique_ptr<Multiplier::Plan> Multiplier::make_plan(const ProductShape& p) const {
  const lt::Api& api = *lt::api();
  const bool is_wide = p.dtype == DType::kFloat64;
  auto plan = std::make_unique<Plan>();
  plan->description = create<Description>(api.create_description,
                                          is_wide ? lt::kComputeFloat64 : lt::kComputeFloat32,
                                          is_wide ? lt::kFloat64 : lt::kFloat32);
  set(api.set_description, plan->description, lt::kTransposeA, int32_t{p.b.is_transposed});
  set(api.set_description, plan->description, lt::kTransposeB, int32_t{p.a.is_transposed});
  plan->a = layout_of(p, p.a, p.rows, p.depth);
  plan->b = layout_of(p, p.b, p.depth, p.columns);
  plan->c = layout_of(p, p.c, p.rows, p.columns);

  const auto wishes = create<Preference>(api.create_preference);
  set(api.set_preference, wishes, lt::kWorkspaceBytes, uint64_t{workspace_bytes_});
  set(api.set_preference, wishes, lt::kReductionSchemes, lt::kReduceInComputeType);
  set(api.set_preference, wishes, lt::kImplementations, ~lt::kInputTf32);
  set(api.set_preference, wishes, lt::kAlignmentA, p.b.alignment);
  set(api.set_preference, wishes, lt::kAlignmentB, p.a.alignment);
  set(api.set_preference, wishes, lt::kAlignmentC, p.c.alignment);
  set(api.set_preference, wishes, lt::kAlignmentD, p.c.alignment);
  lt::Heuristic best{};
  int found = 0;
  const int status = api.choose(handle_, plan->description.get(), plan->b.get(), plan->a.get(),
                                plan->c.get(), plan->c.get(), wishes.get(), 1, &best, &found);
  if (status != 0 || found == 0 || best.status != 0) return nullptr;
  plan->algorithm = best.algorithm;
  return plan;
}

const Multiplier::Plan* Multiplier::plan_for(const ProductShape& product) {
  if (const auto known = plans_.find(product); known != plans_.end()) return known->second.get();
  if (plans_.size() >= kMostPlans) plans_.clear();
  return plans_.emplace(product, make_plan(product)).first->second.get();
}

bool Multiplier::covers(const ProductShape& product) {
  if (!is_expressible(product)) return false;
  if (!handle_) {
    handle_ = library_.handle();
    if (!handle_) return false;
    // Without a workspace there are only fewer algorithms to choose from.
    if (Address address = 0; api().allocate(&address, library_.workspace_bytes) == kSuccess) {
      workspace_ = {library_.context, address};
      workspace_bytes_ = library_.workspace_bytes;
    }
  }
  return plan_for(product) != nullptr;
}

void Multiplier::enqueue(const gpu::CommandList& list, const gpu::Command& command,
                         StreamId stream) {
  const Plan* plan = plan_for(command.product);
  if (!plan) fail(ErrorKind::kDevice, "cuBLASLt no longer has an algorithm for a product");
  const auto matrix = [&](int i) {
    return std::bit_cast<void*>(list.buffers(command)[i] + list.integers(command)[i]);
  };
  static constexpr double kWide[] = {0, 1};
  static constexpr float kNarrow[] = {0, 1};
  const auto scale = [&](int value) -> const void* {
    if (command.product.dtype == DType::kFloat64) return &kWide[value];
    return &kNarrow[value];
  };
  call_blas(lt::api()->multiply, handle_, plan->description.get(), scale(1), matrix(1),
            plan->b.get(), matrix(0), plan->a.get(), scale(0), matrix(2), plan->c.get(), matrix(2),
            plan->c.get(), &plan->algorithm, std::bit_cast<void*>(workspace_.get()),
            workspace_bytes_, stream);
}

}  // namespace oarlock::cuda
