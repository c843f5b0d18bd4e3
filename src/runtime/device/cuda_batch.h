// The launches and copies between two waits of the host, and the CUDA graphs that repeat them.
//
// The entry function runs in full each time, and a graph is only ever launched after it has been
// made equal to what that asked for. So no branch, size or address can make it stale.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "runtime/device/cuda_driver.h"

namespace tw::runtime::cuda {

class Batch {
 public:
  void add_launch(std::size_t kernel, const Grid& grid, std::span<const DeviceAddress> tensors,
                  std::span<const std::int64_t> scalars);
  void add_copy(DeviceAddress to, DeviceAddress from, std::int64_t bytes);
  void clear();
  std::size_t size() const { return commands_.size(); }

  /// Hands each command to the driver.
  void issue(const Context& context, Handle stream) const;

 private:
  friend class Graphs;

  static constexpr std::int64_t copy = -1;

  /// Its words are the addresses, then the scalars, then the grid; a copy's are to, from and bytes.
  struct Command {
    std::int64_t kernel;
    std::size_t begin, sizes, end;  ///< In `words_`.

    bool operator==(const Command&) const = default;
  };

  KernelParameters launch_of(const Command& command, const Context& context) const;
  CopyParameters copy_of(const Command& command) const;

  std::vector<Command> commands_;
  std::vector<std::uint64_t> words_;
  mutable std::vector<void*> arguments_;  ///< Of the last `launch_of`.
};

/// Graphs are built node by node. Capturing a stream would fail if another thread of the process
/// waited for the device meanwhile, and could not change single nodes afterwards.
class Graphs {
 public:
  explicit Graphs(const Context& context) : context_(context) {}
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs();

  /// Launches the batch as a graph, if an earlier one had the same kernels at mostly the same
  /// sizes.
  bool launch(const Batch& batch, Handle stream);

  /// Forgets what has not been launched since the last call.
  void review();

 private:
  struct Entry {
    Batch batch;
    Handle graph = nullptr, instance = nullptr;  ///< Null until it comes a second time.
    std::vector<Handle> nodes;
    bool is_used = false;
  };

  Entry* nearest(const Batch& batch);
  void remember(const Batch& batch);
  Status build(Entry& entry, const Batch& batch);
  Status update(const Entry& entry, const Batch& batch) const;
  void destroy(Entry& entry) const;

  const Context& context_;
  std::optional<GraphApi> cu_;
  std::list<Entry> entries_;  ///< The newest first.
};

}  // namespace tw::runtime::cuda
