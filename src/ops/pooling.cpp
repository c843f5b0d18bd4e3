// Reductions over sliding windows. Every list has an entry for each axis, so they have no layout.
#include "ir/simplify.h"
#include "ops/family.h"

namespace tw {
namespace {

constexpr std::int64_t max_unrolled_taps = 16;

struct Window {
  Indices axes;  ///< To reduce over.
  Indices at;    ///< The element of the input.
  Expr inside = true;
  Expr is_real_column = true;  ///< For a column, this is no part of `inside`.
};

class Pooling {
 public:
  Shape shape;

  explicit Pooling(OpCall& call)
      : input_(call.inputs[0].shape()),
        window_(positive_integers_of(call, "window", rank())),
        strides_(positive_integers_of(call, "strides", rank())),
        dilations_(positive_integers_of(call, "dilations", rank())),
        before_(pads_of(call, "pads_before", rank())),
        after_(pads_of(call, "pads_after", rank())) {
    const bool round_up = call.attrs.integer("ceil_mode") != 0;
    for (int axis = 0; axis < rank(); ++axis) {
      const Expr padded = input_[axis] + before_[axis] + after_[axis];
      const std::int64_t reach = (window_[axis] - 1) * dilations_[axis] + 1;
      const std::int64_t stride = strides_[axis];
      Expr count = (padded - reach + (round_up ? stride - 1 : 0)) / stride + 1;
      // A window that would start in the end padding is dropped.
      if (round_up) count = min(count, ceil_div(input_[axis] + before_[axis], stride));
      if (reach > 1) {
        call.require(count > 0, "the window spans {} elements but the padded input has {}",
                     {reach, padded});
      }
      shape.push_back(count);
    }
  }

  /// With `as_column`, the last of `out` is a position in the padded input, and the window is one
  /// element wide there.
  Window window(const Indices& out, bool as_column = false) const {
    Window window;
    for (int axis = 0; axis < rank(); ++axis) {
      const bool is_kept = as_column && axis == rank() - 1;
      Expr index = is_kept ? out[axis] - before_[axis] : start(out, axis);
      if (window_[axis] > 1 && !is_kept) {
        window.axes.push_back(te::reduce_axis(window_[axis], "r"));
        index = index + window.axes.back() * dilations_[axis];
      }
      window.at.push_back(simplify(index));
      Expr& inside = is_kept ? window.is_real_column : window.inside;
      inside = inside & (index >= 0) & (index < input_[axis]);
    }
    if (window.axes.empty()) window.axes.push_back(te::reduce_axis(1, "r"));
    window.inside = simplify(window.inside);
    return window;
  }

  /// Whether the windows are short, and slide along the axis that vectors will run along.
  bool slides_along_rows() const {
    return rank() > 0 && window_.back() > 1 && window_.back() <= max_unrolled_taps;
  }

  /// The position in the padded input of each tap along the last axis.
  Exprs last_taps(const Expr& out) const {
    Exprs taps;
    for (std::int64_t tap = 0; tap < window_.back(); ++tap)
      taps.push_back(out * strides_.back() + tap * dilations_.back());
    return taps;
  }

  /// How many elements a window averages. Those past the end padding never count.
  Expr count(const Indices& out, bool with_padding, DType type) const {
    Expr total = cast(type, 1);
    for (int axis = 0; axis < rank(); ++axis) {
      const Expr low = with_padding ? -before_[axis] : Expr(0);
      const Expr high = with_padding ? input_[axis] + after_[axis] : input_[axis];
      if (axis == rank() - 1 && slides_along_rows()) {
        // Vectors compare indices much faster than they convert them.
        Expr taps = cast(type, 0);
        for (const Expr& tap : last_taps(out[axis])) {
          const Expr at = tap - before_[axis];
          taps = taps + select(simplify((at >= low) & (at < high)), cast(type, 1), 0);
        }
        return total * max(taps, 1);
      }
      const Expr first = max(ceil_div(low - start(out, axis), dilations_[axis]), 0);
      const Expr end = min(ceil_div(high - start(out, axis), dilations_[axis]), window_[axis]);
      if (window_[axis] > 1) total = total * cast(type, simplify(max(end - first, 1)));
    }
    return total;
  }

 private:
  int rank() const { return static_cast<int>(input_.size()); }
  Expr start(const Indices& out, int axis) const {
    return out[axis] * strides_[axis] - before_[axis];
  }

  Shape input_;
  Ints window_, strides_, dilations_;
  Exprs before_, after_;
};

/// Windows that slide along rows are folded across the rows first. That makes a padded row of
/// columns, which neighbouring windows share and read with no test for the edge.
Tensor fold_windows(const Tensor& x, const Pooling& pooling, bool takes_max) {
  const bool by_columns = pooling.slides_along_rows();
  const auto fold = [&](const Indices& out) {
    const Window window = pooling.window(out, by_columns);
    const Expr element = takes_max ? x(window.at) : widen(x(window.at));
    const Expr value = select(simplify(window.is_real_column), element,
                              takes_max ? lowest(element.dtype()) : cast(element.dtype(), 0));
    return (takes_max ? te::reduce_max : te::sum)(value, window.axes, window.inside);
  };
  if (!by_columns) return te::compute(pooling.shape, fold, "pool");
  const int last = x.rank() - 1;
  const Expr width = simplify(pooling.last_taps(pooling.shape[last] - 1).back() + 1);
  const Tensor columns = te::compute(replaced(pooling.shape, last, width), fold, "columns");
  const auto join = [&](const Indices& out) {
    Expr total;
    for (const Expr& tap : pooling.last_taps(out[last])) {
      const Expr column = columns(replaced(out, last, tap));
      total = !total.defined() ? column : takes_max ? max(total, column) : total + column;
    }
    return total;
  };
  return te::compute(pooling.shape, join, "pool");
}

Tensors pool(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const std::string& kind = choice_of(call, "kind", {"max", "average", "sum"});
  const Pooling pooling(call);
  const Tensor total = fold_windows(x, pooling, kind == "max");
  if (kind != "average") return {converted(total, x.dtype())};
  expect_float(x);
  const auto average = [&](const Indices& out) {
    const bool with_padding = call.attrs.integer("count_padding") != 0;
    return cast(x.dtype(), total(out) / pooling.count(out, with_padding, total.dtype()));
  };
  return {te::compute(pooling.shape, average, "average")};
}

/// The row-major position in the input of the first element of each window that equals the second
/// input, which holds the maxima.
Tensors pool_positions(OpCall& call) {
  call.expect_inputs(2);
  const Tensor& x = call.inputs[0];
  const Tensor& maxima = call.inputs[1];
  const Pooling pooling(call);
  const Shape shape = common_shape(call, std::vector{maxima.shape(), simplify(pooling.shape)});
  const auto first = [&](const Indices& out) {
    const Window window = pooling.window(out);
    const Expr value = x(window.at);
    const Expr found = (value == read_broadcast(maxima, out)) | (value != value);
    return te::reduce_min(select(found, flatten_index(window.at, x.shape()), highest(DType::Int64)),
                          window.axes, window.inside);
  };
  return {te::compute(shape, first, "pool_positions")};
}

}  // namespace

std::vector<Op> pooling_ops() {
  const std::vector<AttrSpec> geometry = {
      per_axis_attr("window", Ints{}),      per_axis_attr("strides", Ints{}),
      per_axis_attr("dilations", Ints{}),   per_axis_attr("pads_before", Exprs{}),
      per_axis_attr("pads_after", Exprs{}), {"ceil_mode", 0}};
  std::vector<AttrSpec> attrs = geometry;
  attrs.push_back({"kind", "max"});
  attrs.push_back({"count_padding", 0});
  attrs.push_back({"data_layout", ""});  // Only a label, for a later change of layout.
  return {{"pool", attrs, pool, true}, {"pool_positions", geometry, pool_positions}};
}

}  // namespace tw
