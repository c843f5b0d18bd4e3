// What a name of an ONNX graph stands for, and how that passes through branches and loops.
#pragma once

#include <functional>
#include <optional>

#include "import/onnx/sequence.h"

namespace tw::onnx {

/// A tensor, a sequence or an optional. An optional that certainly has a value is just that value.
struct Datum {
  Datum() = default;
  Datum(const Term& value);
  explicit Datum(Sequence sequence) : items(std::move(sequence)) {}

  Term tensor;
  TensorType type;              ///< Of the tensor. It can still be read when a branch has ended.
  bool has_four_bits = false;   ///< The tensor is an int4 or uint4 one, in bytes.
  std::optional<Array> filler;  ///< The one element of a tensor that is known to repeat it.

  /// If defined, the run decides how many of the tensor's last axes there are. The others have the
  /// size 1.
  Expr rank;

  std::optional<Sequence> items;
  Expr is_present = true;
  bool wraps_tensor = false;  ///< It is an optional tensor, whose value is the only item.

  bool defined() const { return tensor.defined() || items; }
};

using Data = std::vector<Datum>;

Data as_data(const Terms& tensors);

/// Throws `InvalidModel` at a sequence or an optional, and `Unsupported` where a rank varies.
Terms as_tensors(const Data& data);

/// The tensors that take one value out of a branch or around a loop. It starts as what suits one
/// datum, and is widened until it suits all.
class Carrier {
 public:
  /// Symbols that were made after `mark` belong to the branch or the loop.
  Carrier(const Datum& first, Expr mark);

  /// Whether that has changed it. In a loop, the pieces that stay outside are all or none.
  bool widen(const Datum& other, bool is_loop);

  bool is_tensor() const { return !is_collection_; }
  bool varies_in_rank() const { return varies_in_rank_; }

  void pack(Composer& composer, const Datum& datum, Terms& tensors) const;
  Datum unpack(Terms::const_iterator& next) const;

 private:
  bool absorb(ItemType type);

  Expr mark_;
  bool is_collection_, has_four_bits_, wraps_tensor_, may_be_absent_, varies_in_rank_;
  TensorType tensor_;
  Sequence outside_;              ///< The first pieces, which nothing inside changes.
  std::optional<ItemType> type_;  ///< Of the items after those, if there can be any.
};

/// What one iteration of a loop gives.
struct DataIteration {
  Data carried;
  Terms stacked;
  Expr proceed = true;
};

/// As `Composer::loop`. Adding to the end of a sequence costs only what is added.
Data loop_over(
    Composer& composer, const Expr& count, const Data& initial,
    const std::function<DataIteration(const Expr& iteration, const Data& carried)>& body);

}  // namespace tw::onnx
