#include "runtime/device/cuda_batch.h"

#include <algorithm>
#include <utility>

namespace tw::runtime::cuda {
namespace {

/// Fewer commands cost no more to issue than a graph does to launch.
constexpr std::size_t min_graph_commands = 4;

/// Graphs are not pushed out by newer ones, or a run with more batches would rebuild them all.
constexpr std::size_t max_entries = 64;

}  // namespace

void Batch::add_launch(std::size_t kernel, const Grid& grid, std::span<const DeviceAddress> tensors,
                       std::span<const std::int64_t> scalars) {
  const std::size_t begin = words_.size();
  for (const DeviceAddress tensor : tensors) words_.push_back(tensor);
  for (const std::int64_t scalar : scalars) words_.push_back(scalar);
  for (const std::int64_t blocks : grid) words_.push_back(blocks);
  commands_.push_back(
      {static_cast<std::int64_t>(kernel), begin, begin + tensors.size(), words_.size()});
}

void Batch::add_copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes) {
  const std::size_t begin = words_.size();
  for (const std::uint64_t word : {to, from, static_cast<std::uint64_t>(bytes)})
    words_.push_back(word);
  commands_.push_back({copy, begin, begin + 2, words_.size()});
}

void Batch::clear() {
  commands_.clear();
  words_.clear();
}

KernelParameters Batch::launch_of(const Command& command, const Context& context) const {
  KernelParameters launch = context.kernels[command.kernel];
  const std::size_t grid = command.end - launch.grid.size();
  arguments_.clear();
  for (std::size_t i = command.begin; i < grid; ++i)
    arguments_.push_back(const_cast<std::uint64_t*>(&words_[i]));
  launch.arguments = arguments_.data();
  std::copy_n(&words_[grid], launch.grid.size(), launch.grid.begin());
  return launch;
}

/// One row needs no pitch, and a device limits that to less than its memory.
CopyParameters Batch::copy_of(const Command& command) const {
  return {.from = {.address = words_[command.begin + 1]},
          .to = {.address = words_[command.begin]},
          .bytes = words_[command.sizes]};
}

void Batch::issue(const Context& context, Handle stream) const {
  for (const Command& command : commands_) {
    if (command.kernel == copy) {
      const CopyParameters move = copy_of(command);
      context.check(context.cu.copy(move.to.address, move.from.address, move.bytes, stream),
                    "copy its memory");
      continue;
    }
    const auto [function, grid, block, shared, arguments, unused] = launch_of(command, context);
    context.check(context.cu.launch(function, grid[0], grid[1], grid[2], block[0], block[1],
                                    block[2], shared, stream, arguments, nullptr),
                  "launch a kernel");
  }
}

Graphs::~Graphs() {
  const Current current(context_);
  for (Entry& entry : entries_) destroy(entry);
}

bool Graphs::launch(const Batch& batch, Handle stream) {
  if (batch.size() < min_graph_commands) return false;
  Entry* entry = nearest(batch);
  if (entry == nullptr) {
    remember(batch);
    return false;
  }
  // The driver refuses some changes, such as that of a copy to another kind of memory.
  if (entry->instance != nullptr && update(*entry, batch) != 0) destroy(*entry);
  if (entry->instance == nullptr) {
    const Status status = build(*entry, batch);
    if (status != 0) destroy(*entry);
    context_.check(status, "build a graph");
  }
  entry->batch.words_.assign(batch.words_.begin(), batch.words_.end());
  entry->is_used = true;
  context_.check(cu_.value().launch(entry->instance, stream), "launch a graph");
  return true;
}

/// Changing a node costs about what launching it does, so half of them must keep their sizes.
Graphs::Entry* Graphs::nearest(const Batch& batch) {
  Entry* best = nullptr;
  std::size_t fewest = batch.size() / 2 + 1;
  for (Entry& entry : entries_) {
    if (entry.batch.commands_ != batch.commands_) continue;
    std::size_t changes = 0;
    for (const Batch::Command& command : batch.commands_) {
      const std::uint64_t* words = batch.words_.data();
      if (!std::equal(words + command.sizes, words + command.end,
                      entry.batch.words_.data() + command.sizes) &&
          ++changes == fewest) {
        break;
      }
    }
    if (changes >= fewest) continue;
    if (changes == 0) return &entry;
    best = &entry;
    fewest = changes;
  }
  return best;
}

void Graphs::remember(const Batch& batch) {
  if (entries_.size() == max_entries) {
    const auto oldest =
        std::ranges::find(entries_.rbegin(), entries_.rend(), nullptr, &Entry::instance);
    if (oldest == entries_.rend()) return;
    entries_.erase(std::next(oldest).base());
  }
  entries_.push_front({batch});
}

Status Graphs::build(Entry& entry, const Batch& batch) {
  if (!cu_) cu_.emplace(GraphApi{context_.cu.library});
  entry.nodes.assign(batch.size(), nullptr);
  Status status = cu_->create(&entry.graph, 0);
  for (std::size_t i = 0; status == 0 && i < batch.size(); ++i) {
    const Batch::Command& command = batch.commands_[i];
    const Handle* before = i > 0 ? &entry.nodes[i - 1] : nullptr;
    const std::size_t count = i > 0 ? 1 : 0;
    if (command.kernel == Batch::copy) {
      const CopyParameters move = batch.copy_of(command);
      status = cu_->add_copy(&entry.nodes[i], entry.graph, before, count, &move, context_.handle);
    } else {
      const KernelParameters launch = batch.launch_of(command, context_);
      status = cu_->add_kernel(&entry.nodes[i], entry.graph, before, count, &launch);
    }
  }
  return status != 0 ? status : cu_->instantiate(&entry.instance, entry.graph, 0);
}

/// Launches that the device has yet to run keep what they were started with.
Status Graphs::update(const Entry& entry, const Batch& batch) const {
  const GraphApi& cu = cu_.value();
  const std::uint64_t* words = batch.words_.data();
  Status status = 0;
  for (std::size_t i = 0; status == 0 && i < batch.size(); ++i) {
    const Batch::Command& command = batch.commands_[i];
    if (std::equal(words + command.begin, words + command.end, &entry.batch.words_[command.begin]))
      continue;
    if (command.kernel == Batch::copy) {
      const CopyParameters move = batch.copy_of(command);
      status = cu.set_copy(entry.instance, entry.nodes[i], &move, context_.handle);
    } else {
      const KernelParameters launch = batch.launch_of(command, context_);
      status = cu.set_kernel(entry.instance, entry.nodes[i], &launch);
    }
  }
  return status;
}

void Graphs::destroy(Entry& entry) const {
  if (!cu_) return;
  if (entry.instance != nullptr) cu_->destroy_instance(std::exchange(entry.instance, nullptr));
  if (entry.graph != nullptr) cu_->destroy(std::exchange(entry.graph, nullptr));
}

void Graphs::review() {
  const Current current(context_);
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (std::exchange(entry->is_used, false)) {
      ++entry;
    } else {
      destroy(*entry);
      entry = entries_.erase(entry);
    }
  }
}

}  // namespace tw::runtime::cuda
