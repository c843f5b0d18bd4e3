// The points of a scatter are cut into parts, by their number alone. Each part adds into a result
// of its own, and an ordinary sum joins those.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "support/text.h"
#include "te/definition.h"
#include "tilewright/builder.h"
#include "tilewright/error.h"

namespace tw::te {
namespace {

/// Enough to keep a CPU's threads busy.
constexpr std::int64_t max_parts = 64;

/// A part has at least so many points, and so many for each element that it has to zero and join.
constexpr std::int64_t min_points = 16 * 1024L;
constexpr std::int64_t points_per_element = 8;

/// An addition to the element that was just written waits for that store. So neighbouring points
/// take turns among copies of the result, if those all fit in the first-level cache.
constexpr std::int64_t turns = 4;
constexpr std::int64_t max_turning_bytes = 4096;

Expr count_points(const Indices& axes) {
  Shape extents;
  for (const Expr& axis : axes) extents.push_back(axis->extent);
  return product(extents);
}

class Scatter {
 public:
  Scatter(Shape shape, Indices index, Expr value, const Indices& axes, Expr where)
      : shape_(std::move(shape)),
        index_(std::move(index)),
        value_(std::move(value)),
        where_(std::move(where)) {
    for (const Expr& axis : axes) classify(axis, same(axis, axes.back()));
    choose_parts();
  }

  Tensor build(const std::string& name) {
    Shape runs{parts_};
    for (const Expr& axis : owners_) runs.push_back(axis->extent);
    Builder b(runs);
    for (std::size_t i = 0; i < owners_.size(); ++i) point_[owners_[i]] = b.axes()[i + 1];
    result_ = b.output(with_copy(parts_, copies_, shape_), value_.dtype(),
                       is_whole() ? name : name + "_parts");
    clear(b);
    loops_from(b, 0);
    Tensor parts = b.finish()[0];
    if (is_whole()) return parts;
    const Indices over{reduce_axis(parts_, "part"), reduce_axis(copies_, "copy")};
    return compute(
        shape_,
        [&](const Indices& at) { return sum(parts(with_copy(over[0], over[1], at)), over); }, name);
  }

 private:
  /// An axis that is itself an index, of its own extent, has its elements to itself.
  void classify(const Expr& axis, bool is_last) {
    std::size_t position = 0;
    while (position < index_.size() &&
           !(same(index_[position], axis) && same(shape_[position], axis->extent))) {
      ++position;
    }
    const auto uses_it = [&](const Expr& expr) { return uses(expr, axis); };
    if (position == index_.size()) {
      scattered_.push_back(axis);
    } else if (is_last && position + 1 == index_.size() && !uses_it(where_) &&
               std::ranges::count_if(index_, uses_it) == 1) {
      along_row_ = axis;
    } else {
      owners_.push_back(axis);
      owned_[position] = axis;
    }
  }

  void choose_parts() {
    Expr elements = 1;
    for (std::size_t i = 0; i < shape_.size(); ++i) {
      if (!owned_.contains(i)) elements = elements * shape_[i];
    }
    const Expr points = count_points(scattered_) * (along_row_.defined() ? along_row_->extent : 1);
    if (scattered_.empty()) return;
    if (!along_row_.defined() && as_integer(elements) &&
        as_integer(elements * size_of(value_.dtype())) <= max_turning_bytes &&
        !can_prove(points < elements * turns * points_per_element)) {
      copies_ = turns;
    }
    const auto length = [](const Expr& axis) {
      return std::min(as_integer(axis->extent).value_or(max_parts), max_parts);
    };
    cut_ = *std::ranges::max_element(scattered_, {}, length);
    const Expr wanted = clamp(points / max(elements * copies_ * points_per_element, min_points), 1,
                              ceil_div(max_parts, max(count_points(owners_), 1)));
    each_ = simplify(max(ceil_div(cut_->extent, wanted), 1));
    parts_ = simplify(ceil_div(max(cut_->extent, 0), each_));
  }

  bool is_whole() const { return is_constant(parts_, 1) && copies_ == 1; }

  Indices with_copy(const Expr& part, const Expr& copy, Indices rest) const {
    if (!is_whole()) rest.insert(rest.begin(), {part, copy});
    return rest;
  }

  void clear(Builder& b) const {
    const Expr copy = b.begin_for(copies_);
    Indices at;
    for (const Expr& size : shape_) {
      const auto owner = owned_.find(at.size());
      at.push_back(owner != owned_.end()            ? point_.at(owner->second)
                   : at.size() + 1 == shape_.size() ? b.begin_independent_for(size)
                                                    : b.begin_for(size));
    }
    b.store(result_, with_copy(b.axes()[0], copy, at), 0);
    for (std::size_t open = shape_.size() - owned_.size() + 1; open > 0; --open) b.end();
  }

  void loops_from(Builder& b, std::size_t level, const Expr& copy = 0) {
    if (level == scattered_.size()) return add(b, copy);
    const Expr& axis = scattered_[level];
    const Expr first = same(axis, cut_) ? b.axes()[0] * each_ : 0;
    // A range of open sizes may end before it starts.
    const Expr count =
        same(axis, cut_) ? min(axis->extent - first, each_) : simplify(max(axis->extent, 0));
    const auto visit_point = [&](const Expr& offset, const Expr& turn) {
      point_[axis] = first + offset;
      loops_from(b, level + 1, turn);
    };
    if (copies_ == 1 || level + 1 < scattered_.size())
      return b.loop(count, [&](const Expr& i) { visit_point(i, 0); });
    const Expr rounds = count / copies_;
    b.loop(rounds, [&](const Expr& round) {
      for (std::int64_t turn = 0; turn < copies_; ++turn) visit_point(round * copies_ + turn, turn);
    });
    b.loop(min(count - rounds * copies_, copies_),
           [&](const Expr& turn) { visit_point(rounds * copies_ + turn, turn); });
  }

  void add(Builder& b, const Expr& copy) {
    b.begin_if(substitute(where_, point_));
    if (along_row_.defined()) point_[along_row_] = b.begin_independent_for(along_row_->extent);
    Indices at;
    for (const Expr& index : index_) at.push_back(substitute(index, point_));
    at = with_copy(b.axes()[0], copy, at);
    b.store(result_, at, result_(at) + substitute(value_, point_));
    if (along_row_.defined()) b.end();
    b.end();
  }

  Shape shape_;
  Indices index_;
  Expr value_, where_;

  // Each axis is one of these three.
  Indices scattered_, owners_;
  Expr along_row_;
  std::map<std::size_t, Expr> owned_;  ///< The owners, by the axis of the result.

  Expr cut_, each_;  ///< The axis that the parts divide, and how much of it one takes.
  Expr parts_ = 1;
  std::int64_t copies_ = 1;

  Tensor result_;
  ExprMap<Expr> point_;  ///< The value of each axis where the next statement goes.
};

}  // namespace

Tensor scatter_add(const Shape& shape, Indices index, const Expr& value, const Indices& axes,
                   Expr where, const std::string& name) {
  const auto refuse = [&](const std::string& why) {
    throw InvalidModel(fmt::format("the scatter into {} {}", quote(name), why));
  };
  if (index.size() != shape.size())
    refuse(fmt::format("has {} indices for {} axes", index.size(), shape.size()));
  for (const Expr& part : index) {
    if (!is_integer(part.dtype())) refuse("has the index " + to_string(part) + ", no integer");
  }
  if (value.dtype() == DType::Bool) refuse("adds bool; cast it first");
  if (where.dtype() != DType::Bool) refuse("has a `where` that is not bool");
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (!(*axis)->extent.defined() || is_among(*axis, {axes.begin(), axis}))
      refuse("runs over distinct axes from reduce_axis, not over " + to_string(*axis));
    const auto decides_it = [&](const Expr& other) { return uses((*axis)->extent, other); };
    if ((*axis)->extent->reads_memory || std::ranges::any_of(axes, decides_it))
      refuse("has an axis whose extent varies; give it a fixed one, and a `where`");
  }
  return Scatter(simplify(shape), std::move(index), cast(value.dtype(), value), axes,
                 std::move(where))
      .build(name);
}

Tensor histogram(const Tensor& values, const Expr& bins, const std::string& name) {
  if (!is_integer(values.dtype())) {
    throw InvalidModel(fmt::format("a histogram counts integers, but {} is {}; compute its bins",
                                   quote(values.name()), dtype_name(values.dtype())));
  }
  const Indices axes = axes_of(values.shape());
  const Expr bin = cast(DType::Int64, values(axes));
  return scatter_add({bins}, {bin}, 1, axes, (bin >= 0) & (bin < bins), name);
}

}  // namespace tw::te
