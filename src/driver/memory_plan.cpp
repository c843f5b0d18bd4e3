#include "driver/memory_plan.h"

#include <algorithm>
#include <map>

#include "ir/scalar.h"
#include "ir/stmt.h"
#include "strategy/estimate.h"
#include "support/text.h"

namespace tw {
namespace {

struct Lifetime {
  int first = -1, last = -1;
};

/// What an action with inner graphs touches stays live throughout them, and so through every
/// iteration.
void find_lifetimes(const Body& body, int& time, std::vector<Lifetime>& lifetimes) {
  const auto touch = [&](const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      Lifetime& lifetime = lifetimes[port.buffer];
      lifetime = {lifetime.first < 0 ? time : lifetime.first, time};
    }
  };
  for (const Action& action : body.actions) {
    ++time;
    touch(action.inputs);
    touch(action.outputs);
    for (const Body& inner : action.inner_graphs) find_lifetimes(inner, time, lifetimes);
    touch(action.inputs);
    touch(action.outputs);
  }
  ++time;
  touch(body.outputs);
}

/// Whether an output's shape is known by the time that its buffer is first written.
bool can_write_directly(const Program& program, const Port& output) {
  const Shape& shape = program.buffers[output.buffer].type.shape;
  if (same(shape, output.type.shape)) return true;
  std::vector<Stmt> known;
  for (const Port& input : program.body.inputs)
    known.push_back(evaluate(product(input.type.shape)));
  const std::size_t count = free_names(block(known)).variables.size();
  for (const Expr& size : output.type.shape) known.push_back(evaluate(size));
  return free_names(block(known)).variables.size() == count;
}

void place_outputs(const Program& program, MemoryPlan& plan) {
  std::vector<bool> by_kernel(program.buffers.size());
  std::vector<bool> by_append(program.buffers.size());
  for (const Action& action : program.body.actions) {
    if (action.node.op && action.node.is("append")) by_append[action.outputs[0].buffer] = true;
    for (const Port& port : action.outputs)
      by_kernel[port.buffer] = action.kernel || action.plugin || action.node.is("slices");
  }
  for (std::int64_t i = 0; i < std::ssize(program.body.outputs); ++i) {
    const Port& output = program.body.outputs[i];
    Home& home = plan.homes[output.buffer];
    // An `append` belongs to its state, which comes after any other output that shows it.
    if (by_append[output.buffer] || (home.kind == Home::Kind::Unused && by_kernel[output.buffer] &&
                                     can_write_directly(program, output))) {
      home = {Home::Kind::Output, i};
    }
  }
}

/// Takes the free slot that is nearest in size, and of those the one that is warmest in the cache.
class Slots {
 public:
  std::int64_t take(std::int64_t bytes) {
    if (free_.empty()) {
      sizes_.push_back(bytes);
      return count() - 1;
    }
    auto best = free_.lower_bound(bytes);
    if (best == free_.end()) --best;
    best = std::prev(free_.upper_bound(best->first));
    const std::int64_t slot = free_.extract(best).mapped();
    sizes_[slot] = std::max(sizes_[slot], bytes);
    return slot;
  }

  void release(std::int64_t slot) { free_.emplace(sizes_[slot], slot); }
  std::int64_t count() const { return std::ssize(sizes_); }

 private:
  std::vector<std::int64_t> sizes_;
  std::multimap<std::int64_t, std::int64_t> free_;
};

void place_in_slots(const Program& program, std::vector<BufferId> buffers, MemoryPlan& plan) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  int time = 0;
  find_lifetimes(program.body, time, lifetimes);
  std::ranges::stable_sort(buffers, {}, [&](BufferId id) { return lifetimes[id].first; });
  Slots slots;
  std::multimap<int, std::int64_t> busy_until;
  for (const BufferId id : buffers) {
    if (plan.homes[id].kind != Home::Kind::Unused) continue;
    while (!busy_until.empty() && busy_until.begin()->first < lifetimes[id].first) {
      slots.release(busy_until.extract(busy_until.begin()).mapped());
    }
    const TensorType& type = program.buffers[id].type;
    plan.homes[id] = {Home::Kind::Slot,
                      slots.take(typical(product(type.shape)) * size_of(type.dtype))};
    busy_until.emplace(lifetimes[id].last, plan.homes[id].index);
  }
  plan.slots = slots.count();
}

}  // namespace

MemoryPlan plan_memory(const Program& program, const MemoryPlan& earlier) {
  MemoryPlan plan{.homes = std::vector<Home>(program.buffers.size()),
                  .weights = earlier.weights,
                  .offsets = earlier.offsets};
  for (std::int64_t i = 0; i < std::ssize(program.body.inputs); ++i) {
    plan.homes[program.body.inputs[i].buffer] = {Home::Kind::Input, i};
  }
  const std::vector<BufferId> buffers = buffers_of(program.body);
  std::int64_t offset = 0;
  for (const Array& piece : plan.weights) offset += static_cast<std::int64_t>(piece.bytes());
  for (const BufferId id : buffers) {
    const std::optional<Array>& array = program.buffers[id].constant;
    if (!array) continue;
    const std::pair<const void*, std::size_t> identity(array->data(), array->bytes());
    if (const auto found = earlier.offsets.find(identity); found != earlier.offsets.end()) {
      plan.homes[id] = {Home::Kind::Weights, found->second};
      continue;
    }
    plan.homes[id] = {Home::Kind::Weights, offset};
    plan.offsets.emplace(identity, offset);
    const auto bytes = static_cast<std::int64_t>(array->bytes());
    const std::int64_t padding = floor_mod(-bytes, cache_line);
    plan.weights.push_back(*array);
    if (padding > 0) plan.weights.push_back(text_bytes(std::string(padding, '\0')));
    offset += bytes + padding;
  }
  place_outputs(program, plan);
  place_in_slots(program, buffers, plan);
  return plan;
}

}  // namespace tw
