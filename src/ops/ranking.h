// Sorting and suppression as problems, apart from the algorithms that solve them. A CPU and a GPU
// define the same operators, each with a `Ranker` of its own.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/op.h"
#include "tilewright/builder.h"

namespace tw {

/// Items that a CPU compares at once.
constexpr std::int64_t ranking_lanes = 16;

/// A signed integer that is smaller where the value goes earlier. NaN is larger than any number.
Expr sort_key(const Expr& value, bool descending);

/// Rows of `total` items each. An item has `width` results of `sort_key`, which are compared in
/// turn. Of equal items the earlier goes first.
struct Ranking {
  Shape rows;
  Expr total, width;
  std::function<Expr(const Indices& row, const Expr& item, const Expr& entry)> key;
};

/// Rows of `total` boxes each. The best `considered` of the eligible ones are taken in order, and
/// each is kept unless it overlaps one that was, until there are `limit`.
struct Suppression {
  Shape rows;
  Expr total, considered, limit;
  std::function<Expr(const Indices& row, const Expr& box)> score, eligible;

  /// All that `overlaps` needs to know of a box.
  std::function<Exprs(const Indices& row, const Expr& box)> describe;
  std::function<Expr(const Exprs& box, const Exprs& kept)> overlaps;

  /// Of equal scores the earlier is better.
  Expr is_better(const Indices& row, const Expr& a, const Expr& b) const {
    return (score(row, a) > score(row, b)) | ((score(row, a) == score(row, b)) & (a < b));
  }
};

struct Ranker {
  /// The indices of the first `count` items of each row.
  Tensor (*first_in_order)(const Ranking&, const Expr& count);

  /// The indices of the boxes that each row keeps, followed by -1 up to the limit.
  Tensor (*suppress)(const Suppression&);
};

/// Works through each row alone, in vectors.
Ranker serial_ranker();

std::vector<Op> detection_ops();

// Those that depend on a ranker.
std::vector<Op> sorting_ops_with(Ranker ranker);
std::vector<Op> detection_ops_with(Ranker ranker);

/// A local of one element, which starts as `value`.
Tensor new_scalar(te::Builder& builder, const Expr& value, std::string name);

void independent_loop(te::Builder& builder, const Expr& extent,
                      const std::function<void(const Expr&)>& body);

/// Numbers the indices below `total` that are `wanted`, in order, and has `place` deal with each
/// index and its number. The calls may run at the same time. Gives how many there are.
Expr compact(te::Builder& builder, const Expr& total,
             const std::function<Expr(const Expr&)>& wanted,
             const std::function<void(const Expr& index, const Expr& number)>& place);

}  // namespace tw
