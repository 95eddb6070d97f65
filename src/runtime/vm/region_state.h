// One execution's kernels, layouts and addresses for a region.
//
// They are kept from launch to launch. If the sizes are as before, only the addresses of what comes
// in and goes out are renewed; if they differ, only the kernels whose shapes changed are prepared
// again. Neither allocates once the arena is large enough. Used by one thread at a time.
#pragma once

#include <array>
#include <optional>

#include "program/primitives/views.h"
#include "program/program.h"
#include "runtime/vm/chain_graph.h"
#include "runtime/vm/growing_cache.h"
#include "runtime/vm/workspace.h"
#include "runtime/weights/weight_store.h"

namespace oarlock {

// Hands out a buffer for each trip of a loop, say. Small ones are remembered and handed out again
// once everyone else has let go, which is far cheaper than going through the allocator.
class BufferRecycler {
 public:
  Ref<Buffer> take(size_t size, Allocator& allocator);

 private:
  std::array<Ref<Buffer>, 2> recent_;
  size_t next_ = 0;
};

class RegionState {
 public:
  // Without `growth`, every tensor that comes in or goes out is dense.
  RegionState(const Region& region, const Program& program, const WeightStore& globals,
              Workspace& workspace, const GrowthPlan::InRegion* growth = nullptr);

  // Gets ready to run, and puts the tensors that it is going to compute in their registers.
  // `resident` is as in RunOptions.
  void bind(std::span<Value> registers, std::span<const int64_t> slots,
            const std::vector<bool>& resident);

  // Runs the kernels. True if they are still under way: `continuation` is then posted when they
  // have ended, and the caller must return without touching anything. An error stops the run.
  bool launch(Worker& worker, Work& continuation);

  // After the kernels have ended, or bind() has failed.
  void release();

 private:
  // A kernel's operand whose address differs from launch to launch.
  struct MovingOperand {
    int32_t operand;
    int32_t tensor;
  };
  struct OwnedTensor {
    int32_t tensor;
    BufferRecycler recycler;
    Ref<Buffer> buffer;
    std::optional<GrowingCache> cache;
  };

  void follow(const GrowthPlan::InRegion& growth);
  void create_dispatches();
  void check_spaces() const;
  bool may_have_gaps(std::span<const Value> registers, const std::vector<bool>& resident) const;
  void resize(std::span<const Value> registers, const std::vector<bool>& resident);
  void evaluate_sizes();
  void lay_out(int32_t tensor);
  void take_strides(int32_t tensor, std::span<const Value> registers);
  void place_cache(OwnedTensor& owned, bool is_wanted, std::span<const Value> registers);
  const GrowingCache* cache_of(int32_t tensor) const {
    return tensor_caches_.empty() ? nullptr : tensor_caches_[tensor];
  }
  size_t first_operand_of(const Dispatch& dispatch) const;
  void prepare(Dispatch& dispatch, bool is_forced);
  void place_in_arenas();
  BufferSlice slice_of(int32_t tensor) const;

  const Region& region_;
  const Program& program_;
  Workspace& workspace_;

  bool is_sized_ = false;
  bool has_gaps_ = false;  // As it is laid out now, some tensor may.
  uint64_t arena_version_ = 0;
  std::vector<int64_t> integers_;
  std::vector<ViewRule> view_rules_;

  // For each tensor.
  std::vector<Layout> layouts_;
  std::vector<uint8_t> changed_;
  std::vector<int64_t> view_offsets_;  // In bytes, from its root.
  std::vector<BufferSlice> roots_;     // Of those that are not views.

  // For each operand of each step in turn; the dispatches point into these.
  Indices operand_tensors_;
  std::vector<Layout> operand_layouts_;
  std::vector<BufferSlice> operand_slices_;
  std::vector<int64_t> operand_dims_;

  std::vector<Dispatch> dispatches_;
  Indices register_tensors_;
  std::vector<OwnedTensor> owned_tensors_;
  Indices gapped_inputs_;                           // Ascending.
  std::vector<OwnedTensor*> caches_;                // By ascending tensor.
  std::vector<const GrowingCache*> tensor_caches_;  // For each tensor, if there are any.
  std::vector<MovingOperand> moving_operands_;
  std::vector<size_t> block_offsets_;

  Indices devices_with_spaces_;  // That it has steps on.
  Indices serial_order_;
  Event serial_done_;
  std::optional<ChainGraph> graph_;
  bool runs_as_graph_ = false;
};

}  // namespace oarlock
