#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/library.h"

namespace tw::runtime {

class DeviceSession;

/// The tensors that one stream keeps between its runs, in the memory that the kernels use.
///
/// Each tensor has two buffers. A run reads one and writes the other, and they change places only
/// when it has succeeded. So nothing is copied, and a run that fails has changed nothing. For a
/// tensor that is appended to, the two share their memory until it is outgrown.
class State {
 public:
  /// On a GPU, all its runs must be those of the one session that has `device`.
  explicit State(std::shared_ptr<const Library> library,
                 std::shared_ptr<DeviceSession> device = {});
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  State(State&&) = default;
  State& operator=(State&&) = delete;
  ~State() = default;

  /// Makes a new state a copy of another, with which it shares nothing.
  void copy_from(const State& other);

  void reset() { started_ = false; }

  /// Cuts each tensor back to its first `length` positions. Throws `InvalidInput`, and changes
  /// nothing, if one has fewer or is not only appended to.
  void truncate(std::int64_t length);

  /// Begins a run whose inputs have bound some of the `symbols` and left the others negative. Binds
  /// those, and appends the tensors to `addresses`. Throws `InvalidInput` if the sizes disagree.
  void lend(std::span<std::int64_t> symbols, std::vector<const void*>& addresses);

  /// Where the run writes the next value of a tensor. Throws `InvalidInput` if no later run could
  /// take a value of that shape.
  void* place_next(std::size_t index, const std::int64_t* sizes);

  /// Makes the next values the current ones, after a run that has succeeded.
  void advance();

 private:
  struct Buffer {
    std::shared_ptr<const void> owner;
    void* address = nullptr;
    std::int64_t capacity = 0, bytes = 0;
    std::vector<std::int64_t> shape;
    bool is_initial = false;  ///< Whether it holds the initial value, at this shape.
  };

  const Metadata& metadata() const { return library_->metadata(); }
  void resize(Buffer& buffer, const StateInfo& info, std::vector<std::int64_t> shape) const;
  void copy(const Buffer& to, const Buffer& from) const;
  void initialize(Buffer& buffer, const StateInfo& info, std::span<std::int64_t> symbols) const;

  // Each outlives what follows it.
  std::shared_ptr<const Library> library_;
  std::shared_ptr<DeviceSession> device_;  ///< Null for a CPU.
  std::array<std::vector<Buffer>, 2> buffers_;
  int current_ = 0;
  bool started_ = false;
  std::vector<std::int64_t> next_symbols_;  ///< What the next values have bound so far.
};

}  // namespace tw::runtime
