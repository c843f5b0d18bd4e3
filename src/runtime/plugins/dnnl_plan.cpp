#include "runtime/plugins/dnnl_plan.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tilewright/error.h"

namespace tw::runtime::dnnl {
namespace {

constexpr std::int64_t alignment = 64;

/// By tensor: the last node that reads it, under any shape.
std::vector<std::size_t> last_readers(const Region& region) {
  std::vector<std::size_t> original(region.tensors.size());
  std::iota(original.begin(), original.end(), 0);
  std::vector<std::size_t> last(region.tensors.size());
  for (std::size_t index = 0; index < region.nodes.size(); ++index) {
    const RegionNode& node = region.nodes[index];
    for (const std::int64_t input : node.inputs) last[original[input]] = index;
    if (node.op == "reshape") original[node.outputs[0]] = original[node.inputs[0]];
  }
  for (std::size_t tensor = 0; tensor < last.size(); ++tensor)
    last[tensor] = last[original[tensor]];
  return last;
}

}  // namespace

void* WeightCache::reordered(const Use& weights, void* data, const Handle& format) {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = entries_.equal_range(weights.tensor); entry != end; ++entry) {
    const auto& [from, to, array] = entry->second;
    if (same_format(from, weights.format) && same_format(to, format)) return array.data();
  }
  const Handle description = reorder(weights.format, format);
  if (!description) throw Unsupported("it cannot reorder the weights");
  const Handle scratchpad = scratchpad_format(description);
  const Array result(DType::UInt8, {bytes_of(format)});
  const Array scratch(DType::UInt8, {bytes_of(scratchpad)});
  std::vector<Handle> memories;
  std::vector<Argument> arguments;
  const auto pass = [&](Operand operand, const Handle& its_format, void* address) {
    point_at(memories.emplace_back(make_memory(its_format)), address);
    arguments.push_back({static_cast<int>(operand), memories.back().get()});
  };
  pass(Operand::Source, weights.format, data);
  pass(Operand::Result, format, result.data());
  if (scratch.size() > 0) pass(Operand::Scratchpad, scratchpad, scratch.data());
  execute(make_primitive(description), make_stream(), arguments);
  return entries_.emplace(weights.tensor, Entry{weights.format, format, result})
      ->second.data.data();
}

Plan::Plan(const Region& region, void* const* tensors, WeightCache& cache) {
  const auto bytes = [&](std::int64_t tensor) { return 4 * volume(region.tensors[tensor].shape); };
  std::map<std::int64_t, int> homes;
  for (const Numbers* list : {&region.inputs, &region.outputs}) {
    for (const std::int64_t tensor : *list)
      homes[tensor] = add_buffer({bytes(tensor), static_cast<int>(buffers_.size())});
  }
  const std::vector<std::size_t> last_reader = last_readers(region);
  for (std::size_t index = 0; index < region.nodes.size();) {
    if (const RegionNode& node = region.nodes[index]; node.op == "reshape") {
      const int source = homes.at(node.inputs[0]);
      const auto [home, is_alias] = homes.try_emplace(node.outputs[0], source);
      if (!is_alias) steps_.push_back({home->second, source});
      ++index;
      continue;
    }
    const Operation operation = make_operation(region, index);
    index += operation.node_count;
    Step& step = steps_.emplace_back();
    if (operation.addend) {
      step.from = homes.at(*operation.addend);
      const auto reads_addend = [&](const Use& use) {
        return use.operand != Operand::Result && homes.at(use.tensor) == step.from;
      };
      if (buffers_[*step.from].given < 0 && last_reader[*operation.addend] < index &&
          std::ranges::none_of(operation.uses, reads_addend)) {
        homes.try_emplace(operation.result, *step.from);
      }
    }
    if (!homes.contains(operation.result))
      homes[operation.result] = add_buffer({bytes(operation.result)});
    step.to = homes.at(operation.result);
    step.fill = operation.fill;
    if (!operation.description) continue;

    step.primitive = make_primitive(operation.description);
    for (const Use& use : operation.uses) {
      Handle format = use.format;
      int buffer = homes.at(use.tensor);
      if (use.operand == Operand::Weights && region.tensors[use.tensor].constant &&
          !same_format(format, weights_format(operation.description))) {
        format = weights_format(operation.description);
        buffer =
            add_buffer({.fixed = cache.reordered(use, tensors[buffers_[buffer].given], format)});
      }
      add_argument(step, use.operand, format, buffer);
    }
    if (const Handle format = scratchpad_format(operation.description); bytes_of(format) > 0)
      add_argument(step, Operand::Scratchpad, format, add_buffer({bytes_of(format)}));
  }
  place_buffers();
}

int Plan::add_buffer(Buffer buffer) {
  buffers_.push_back(buffer);
  return static_cast<int>(buffers_.size()) - 1;
}

void Plan::add_argument(Step& step, Operand operand, const Handle& format, int buffer) {
  step.memories.emplace_back(make_memory(format), buffer);
  step.arguments.push_back({static_cast<int>(operand), step.memories.back().first.get()});
}

/// Each takes the lowest gap among those that are live when it is first written.
void Plan::place_buffers() {
  std::map<int, std::pair<std::size_t, std::size_t>> lifetimes;  // Numbered in order of birth.
  for (std::size_t time = 0; time < steps_.size(); ++time) {
    const Step& step = steps_[time];
    std::vector<int> used{step.to, step.from.value_or(step.to)};
    for (const auto& [memory, buffer] : step.memories) used.push_back(buffer);
    for (const int buffer : used) {
      if (buffers_[buffer].given < 0 && buffers_[buffer].fixed == nullptr)
        lifetimes.try_emplace(buffer, time, time).first->second.second = time;
    }
  }
  std::multimap<std::int64_t, int> live;  // By offset.
  for (const auto& [id, lifetime] : lifetimes) {
    const std::size_t birth = lifetime.first;
    std::erase_if(live,
                  [&](const auto& other) { return lifetimes.at(other.second).second < birth; });
    Buffer& buffer = buffers_[id];
    for (const auto& [offset, other] : live) {
      if (buffer.offset + buffer.bytes <= offset) break;
      const std::int64_t end = offset + buffers_[other].bytes;
      buffer.offset = std::max(buffer.offset, (end + alignment - 1) / alignment * alignment);
    }
    live.emplace(buffer.offset, id);
    scratch_bytes_ = std::max(scratch_bytes_, buffer.offset + buffer.bytes);
  }
}

void Plan::run(void* const* tensors, const tw_services& services) {
  auto* scratch = static_cast<std::byte*>(services.scratch(&services, scratch_bytes_));
  if (scratch == nullptr) throw Error("out of memory");
  const auto address = [&](int id) -> void* {
    const Buffer& buffer = buffers_[id];
    if (buffer.given >= 0) return tensors[buffer.given];
    return buffer.fixed != nullptr ? buffer.fixed : scratch + buffer.offset;
  };
  for (const Step& step : steps_) {
    const std::int64_t bytes = buffers_[step.to].bytes;
    if (bytes == 0) continue;
    if (step.from && step.from != step.to)
      std::memcpy(address(step.to), address(*step.from), bytes);
    if (!step.from && !step.primitive)
      std::fill_n(static_cast<float*>(address(step.to)), bytes / 4, step.fill);
    if (!step.primitive) continue;
    for (const auto& [memory, buffer] : step.memories) point_at(memory, address(buffer));
    execute(step.primitive, stream_, step.arguments);
  }
}

}  // namespace tw::runtime::dnnl
