// Operators that rank elements. Equal ones keep their order, and NaN is larger than any number.
#include "ops/composer.h"
#include "ops/family.h"
#include "ops/ranking.h"

namespace tw {
namespace {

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
  const auto key = [&](const Indices& row, const Expr& item, const Expr& entry) {
    return sort_key(keys(joined(row, {item, entry})), largest);
  };
  return {
      ranker.first_in_order({part(keys.shape(), 0, keys.rank() - 2), total, width, key}, count)};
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
  const auto key = [&](Indices at, const Expr& item, const Expr& /*entry*/) {
    at.insert(at.begin() + axis, item);
    return sort_key(x(at), descending);
  };
  const Tensor order =
      ranker.first_in_order({without_axis(x.shape()), x.shape()[axis], 1, key}, count);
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
