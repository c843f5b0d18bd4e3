// Operators that rank elements. Equal ones keep their order, and NaN is larger than any number.
#include "ops/composer.h"
#include "ops/family.h"
#include "ops/ranking.h"

namespace tw {
namespace {

Expr is_less(const Expr& a, const Expr& b) {
  if (a.dtype() == DType::Bool) return (!a) & b;
  return is_float(a.dtype()) ? (a < b) | ((a == a) & (b != b)) : a < b;
}

/// Whether the key `x` goes after `y`. `tie` decides between equals.
Expr goes_after(const Expr& x, const Expr& y, bool descending, const Expr& tie) {
  return descending ? is_less(x, y) | ((!is_less(y, x)) & tie) : goes_after(y, x, true, tie);
}

void require_count(OpCall& call, const Expr& count, const Expr& total) {
  call.require((count >= 0) & (count <= total), "cannot take {} of {} elements", {count, total});
}

/// For keys of the shape [..., N, K], the indices of the `count` first of the N in sorted order.
/// The K entries of a key are compared in turn.
Tensors order_keys(OpCall& call, const Ranker& ranker) {
  call.expect_inputs(1);
  const Tensor& keys = call.inputs[0];
  if (keys.rank() < 2) throw InvalidModel("the keys need two axes");
  const Expr& total = keys.shape().end()[-2];
  const Expr& width = keys.shape().back();
  const Expr& count = exprs_of(call, "count", 1)[0];
  require_count(call, count, total);
  const bool largest = call.attrs.integer("largest") != 0;
  const auto sorts_later = [&](te::Builder& builder, const Expr& a, const Expr& b) {
    const auto decide = [&](const Expr& entry, const Expr& tie) {
      return goes_after(keys(joined(builder.axes(), {a, entry})),
                        keys(joined(builder.axes(), {b, entry})), largest, tie);
    };
    if (is_constant(width, 1)) return decide(0, a > b);
    const Tensor later = builder.local({}, DType::Bool, "later");
    builder.store(later, {}, a > b);
    builder.loop(width, [&](Expr i) { builder.store(later, {}, decide(width - 1 - i, later())); });
    return later();
  };
  return {
      ranker.first_in_order({part(keys.shape(), 0, keys.rank() - 2), total, sorts_later}, count)};
}

/// The first `count` elements along the axis in sorted order, or all of them, and their indices.
Tensors sorted(OpCall& call, const Ranker& ranker, bool descending, Expr count = {}) {
  call.expect_inputs(1);
  const Tensor& x = call.inputs[0];
  const int axis = resolve_axis(call.attrs.integer("axis"), x.rank());
  if (!count.defined()) count = x.shape()[axis];
  require_count(call, count, x.shape()[axis]);
  const auto without_axis = [&](const Exprs& list) {
    return joined(part(list, 0, axis), part(list, axis + 1, x.rank()));
  };
  const auto sorts_later = [&](te::Builder& builder, const Expr& a, const Expr& b) {
    const auto key = [&](const Expr& index) {
      Indices at = builder.axes();
      at.insert(at.begin() + axis, index);
      return x(at);
    };
    return goes_after(key(a), key(b), descending, a > b);
  };
  const Tensor order =
      ranker.first_in_order({without_axis(x.shape()), x.shape()[axis], sorts_later}, count);
  const auto index = [&](const Indices& i) { return order(joined(without_axis(i), {i[axis]})); };
  const auto value = [&](const Indices& i) { return x(replaced(i, axis, index(i))); };
  const Shape shape = replaced(x.shape(), axis, count);
  return {te::compute(shape, value, "values"), te::compute(shape, index, "indices")};
}

}  // namespace

std::vector<Op> sorting_ops_with(Ranker ranker) {
  const auto whole = [ranker](int result) {
    return [=](OpCall& call) {
      return Tensors{sorted(call, ranker, call.attrs.integer("descending") != 0)[result]};
    };
  };
  const auto top_k = [ranker](OpCall& call) {
    return sorted(call, ranker, call.attrs.integer("largest") != 0, exprs_of(call, "k", 1)[0]);
  };
  return {{"order_keys",
           {{"count", Exprs{}}, {"largest", 1}},
           [ranker](OpCall& call) { return order_keys(call, ranker); }},
          {"sort", {{"axis", -1}, {"descending", 0}}, whole(0)},
          {"argsort", {{"axis", -1}, {"descending", 0}}, whole(1)},
          {"top_k", {{"k", Exprs{1}}, {"axis", -1}, {"largest", 1}}, top_k}};
}

std::vector<Op> sorting_ops() { return sorting_ops_with(serial_ranker()); }

}  // namespace tw
