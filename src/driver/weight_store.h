// What is known before the model runs, shared by all inner graphs so that nothing is stored twice.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "driver/program.h"
#include "strategy/draft.h"

namespace tw {

class WeightStore {
 public:
  explicit WeightStore(Program& program) : program_(program) {}

  Port constant(const Value& value);

  /// The results of a set-up kernel, which has inputs and no outputs yet. It is added to the
  /// program unless an equal one is there.
  std::vector<Port> compute(Action action, std::span<const TensorType> results);

  /// A packed copy of a buffer, and how to read the element at a row-major position from it.
  struct Copy {
    Port port;
    std::function<Expr(const Tensor& packed, const Expr& position)> read;
  };

  /// Notes that `to` has the elements of `from`, and each position's new one as a formula of it.
  /// Integers may have had a `shift` added, which wraps around.
  void note_move(const Port& from, const Port& to, const Expr& position, const Expr& moved,
                 const Expr& shift);

  /// Notes a copy that the library will hold, which then also serves for what `from` was moved
  /// from.
  void note_packing(const Port& from, const Port& packed, const Unpack& unpack);

  /// The same for a buffer that is held as it is.
  void note_use(const Port& port);

  std::optional<Copy> packed_copy(const Port& port) const;

 private:
  struct Move {
    BufferId from;
    DType dtype;
    Expr position, moved, shift;
  };

  Program& program_;
  std::map<std::tuple<const void*, DType, Ints>, Port> constants_;
  std::map<std::string, std::vector<Port>> computed_;  ///< By operands and kernel.
  std::map<BufferId, Move> moves_;                     ///< By result.
  std::map<BufferId, Copy> copies_;
};

}  // namespace tw
