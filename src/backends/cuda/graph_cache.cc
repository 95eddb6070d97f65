#include "backends/cuda/graph_cache.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/function.h"

namespace oarlock::cuda {
namespace {

using gpu::Command;
using gpu::CommandList;

constexpr size_t kFewestCommands = 4;
// Building costs as much as several runs of the list, so seeing it twice is not enough.
constexpr int kSightingsToBuild = 3;

uint64_t shape_of(const CommandList& list) {
  uint64_t hash = 0;
  const auto mix = [&](uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15; };
  for (const Command& command : list.commands) {
    mix(std::bit_cast<uintptr_t>(command.function));
    for (const uint64_t word : list.integers(command).subspan(command.buffer_count)) mix(word);
  }
  return hash;
}

// The two lists have equal commands.
bool has_moved(const CommandList& a, const CommandList& b, const Command& command) {
  return a.fault != b.fault || !std::ranges::equal(a.buffers(command), b.buffers(command)) ||
         !std::ranges::equal(a.integers(command), b.integers(command));
}

}  // namespace

// Layers that are alike make lists of one shape in which everything has moved. Updating a node is
// no cheaper than launching it, so they get an entry each.
GraphCache::Entry& GraphCache::entry_for(const CommandList& list) {
  const uint64_t shape = shape_of(list);
  Entry* closest = nullptr;
  ptrdiff_t fewest_moved = std::max<ptrdiff_t>(2, std::ssize(list.commands) / 4) + 1;
  for (Entry& entry : entries_) {
    if (entry.shape != shape || entry.list.commands != list.commands) continue;
    const ptrdiff_t moved = std::ranges::count_if(list.commands, [&](const Command& command) {
      return has_moved(entry.list, list, command);
    });
    if (moved < fewest_moved) std::tie(closest, fewest_moved) = std::pair(&entry, moved);
  }
  if (closest) return *closest;

  Entry& entry = entries_.size() < kMostEntries
                     ? entries_.emplace_back()
                     : *std::ranges::min_element(entries_, {}, &Entry::last_used);
  entry.shape = shape;
  entry.sightings = 0;
  entry.is_refused = false;
  entry.executable = {};
  entry.graph = {};
  return entry;
}

ExecutableId GraphCache::find(const CommandList& list) {
  if (list.commands.size() < kFewestCommands) return nullptr;
  Entry& entry = entry_for(list);
  entry.last_used = ++clock_;
  try {
    if (entry.executable.get()) {
      update(entry, list);
    } else if (!entry.is_refused && ++entry.sightings >= kSightingsToBuild) {
      build(entry, list);
    }
  } catch (const Error&) {
    // If the fault is not the graph's, launching the commands will report it.
    entry.is_refused = true;
    entry.executable = {};
    entry.graph = {};
  }
  entry.list = list;
  return entry.executable.get();
}

OwnedGraph GraphCache::capture(const CommandList& list, const Command& product) {
  if (!capturing_.get())
    capturing_ = {context_, get<StreamId>(api().create_stream, kStreamNonBlocking)};
  // In this mode, other threads may go on allocating and synchronising.
  call(api().begin_capture, capturing_.get(), kCaptureThreadLocal);
  GraphId graph = nullptr;
  try {
    multiplier_.enqueue(list, product, capturing_.get());
  } catch (...) {
    api().end_capture(capturing_.get(), &graph);
    release(context_, api().destroy_graph, graph);
    throw;
  }
  call(api().end_capture, capturing_.get(), &graph);
  return {context_, graph};
}

void GraphCache::build(Entry& entry, const CommandList& list) {
  entry.graph = {context_, get<GraphId>(api().create_graph, 0U)};
  entry.nodes.clear();
  for (const Command& command : list.commands) {
    const NodeId* previous = entry.nodes.empty() ? nullptr : &entry.nodes.back();
    const size_t count = previous ? 1 : 0;
    entry.nodes.push_back(command.function
                              ? get<NodeId>(api().add_kernel, entry.graph.get(), previous, count,
                                            KernelCall(list, command).parameters())
                              : get<NodeId>(api().add_child, entry.graph.get(), previous, count,
                                            capture(list, command).get()));
  }
  entry.executable = {context_,
                      get<ExecutableId>(api().instantiate, entry.graph.get(), uint64_t{0})};
}

// Launches that have been enqueued already keep the old arguments.
void GraphCache::update(Entry& entry, const CommandList& list) {
  for (size_t i = 0; i < list.commands.size(); ++i) {
    const Command& command = list.commands[i];
    if (!has_moved(entry.list, list, command)) continue;
    if (command.function) {
      call(api().update_kernel, entry.executable.get(), entry.nodes[i],
           KernelCall(list, command).parameters());
    } else {
      call(api().update_child, entry.executable.get(), entry.nodes[i],
           capture(list, command).get());
    }
  }
}

}  // namespace oarlock::cuda
