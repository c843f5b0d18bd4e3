// Operators that rank elements, on one binary heap.
#include "ops/family.h"
#include "tilewright/builder.h"

namespace tw {
namespace {

/// A heap of indices in one row of a tensor.
class Heap {
 public:
  /// Whether the first index belongs nearer the top than the second. It may write statements.
  using Order = std::function<Expr(const Expr&, const Expr&)>;

  Heap(te::Builder& builder, Tensor slots, Order above)
      : builder_(builder), slots_(std::move(slots)), above_(std::move(above)) {}

  Expr operator[](const Expr& slot) const { return slots_(joined(builder_.axes(), {slot})); }
  void set(const Expr& slot, const Expr& index) {
    builder_.store(slots_, joined(builder_.axes(), {slot}), index);
  }

  /// Orders the first `size` slots.
  void build(const Expr& size) {
    builder_.loop(size / 2, [&](const Expr& i) { sink(size / 2 - 1 - i, size); });
  }

  void replace_top(const Expr& index, const Expr& size) {
    set(0, index);
    sink(0, size);
  }

  /// Moves the top of a heap of `size` to its last slot, and orders the rest.
  void pop(const Expr& size) {
    const Expr last = builder_.let((*this)[size - 1]);
    set(size - 1, (*this)[0]);
    builder_.when(size > 1, [&] { replace_top(last, size - 1); });
  }

 private:
  void sink(const Expr& first, const Expr& size) {
    const Tensor slot = builder_.local({}, DType::Int64, "slot");
    builder_.store(slot, {}, first);
    builder_.loop_while(2 * slot() + 1 < size, [&] {
      const Expr parent = builder_.let(slot());
      const Expr left = 2 * parent + 1;
      const Expr right = min(left + 1, size - 1);
      const Expr child = builder_.let(select(above_((*this)[right], (*this)[left]), right, left));
      const Expr upper = builder_.let((*this)[parent]);
      builder_.store(slot, {}, size);
      builder_.when(above_((*this)[child], upper), [&] {
        set(parent, (*this)[child]);
        set(child, upper);
        builder_.store(slot, {}, child);
      });
    });
  }

  te::Builder& builder_;
  Tensor slots_;
  Order above_;
};

/// NaN is larger than any number.
Expr is_less(const Expr& a, const Expr& b) {
  if (a.dtype() == DType::Bool) return (!a) & b;
  return is_float(a.dtype()) ? (a < b) | ((a == a) & (b != b)) : a < b;
}

/// For keys of the shape [..., N, K], the indices of the `count` first of the N in sorted order.
/// The K entries of a key are compared in turn, and equal keys keep their order.
Tensors top_k(OpCall& call) {
  call.expect_inputs(1);
  const Tensor& keys = call.inputs[0];
  if (keys.rank() < 2) throw InvalidModel("the keys need two axes");
  const Expr& total = keys.shape().end()[-2];
  const Expr& width = keys.shape().back();
  const Expr& count = exprs_of(call, "count", 1)[0];
  call.require((count >= 0) & (count <= total), "cannot take {} of {} elements", {count, total});
  const bool largest = call.attrs.integer("largest") != 0;

  const Shape rows = part(keys.shape(), 0, keys.rank() - 2);
  te::Builder builder(rows);
  const auto sorts_later = [&](const Expr& first, const Expr& second) {
    const Expr a = builder.let(first);
    const Expr b = builder.let(second);
    const auto decide = [&](const Expr& entry, const Expr& otherwise) {
      const Expr x = keys(joined(builder.axes(), {largest ? a : b, entry}));
      const Expr y = keys(joined(builder.axes(), {largest ? b : a, entry}));
      return is_less(x, y) | ((!is_less(y, x)) & otherwise);
    };
    if (is_constant(width, 1)) return decide(0, a > b);
    const Tensor later = builder.local({}, DType::Bool, "later");
    builder.store(later, {}, a > b);
    builder.loop(width, [&](Expr i) { builder.store(later, {}, decide(width - 1 - i, later())); });
    return later();
  };
  // The top of the heap is the worst of the best so far.
  Heap heap(builder, builder.output(joined(rows, {count}), DType::Int64, "top_k"), sorts_later);
  builder.loop(count, [&](const Expr& i) { heap.set(i, i); });
  heap.build(count);
  builder.loop(select(count > 0, total - count, 0), [&](const Expr& i) {
    builder.when(sorts_later(heap[0], count + i), [&] { heap.replace_top(count + i, count); });
  });
  builder.loop(count, [&](const Expr& i) { heap.pop(count - i); });
  return builder.finish();
}

/// The area of the intersection of two boxes over that of their union.
Expr overlap(const Tensor& boxes, const Expr& batch, const Expr& a, const Expr& b) {
  Expr shared = cast(boxes.dtype(), 1);
  Expr area_a = shared;
  Expr area_b = shared;
  for (int axis = 0; axis < 2; ++axis) {
    const auto low = [&](const Expr& i) {
      return min(boxes(batch, i, axis), boxes(batch, i, axis + 2));
    };
    const auto high = [&](const Expr& i) {
      return max(boxes(batch, i, axis), boxes(batch, i, axis + 2));
    };
    shared = shared * max(min(high(a), high(b)) - max(low(a), low(b)), 0);
    area_a = area_a * (high(a) - low(a));
    area_b = area_b * (high(b) - low(b));
  }
  return shared / (area_a + area_b - shared);
}

/// Takes boxes [B, N, 4] by opposite corners, scores [B, C, N], whether each score is a candidate,
/// and the largest overlap to allow. Gives for each class the indices of up to `limit` boxes, best
/// first and followed by -1, and the heap that it worked in.
Tensors non_max_suppression(OpCall& call) {
  call.expect_inputs(4);
  const Tensor& boxes = call.inputs[0];
  const Tensor& scores = call.inputs[1];
  const Tensor& eligible = call.inputs[2];
  const Tensor& allowed = call.inputs[3];
  expect_rank(boxes, 3, "the boxes");
  expect_rank(scores, 3, "the scores");
  expect_rank(allowed, 0, "the overlap threshold");
  expect_float(boxes);
  const Shape& shape = scores.shape();
  if (!same(eligible.shape(), shape)) throw InvalidModel("the candidates do not match the scores");
  call.require(
      (boxes.shape()[0] == shape[0]) & (boxes.shape()[1] == shape[2]) & (boxes.shape()[2] == 4),
      "the scores call for boxes of the shape [{}, {}, 4]", {shape[0], shape[2]});
  const Expr limit = clamp(exprs_of(call, "limit", 1)[0], 0, shape[2]);

  te::Builder builder({shape[0], shape[1]});
  const auto at = [&](const Expr& i) { return joined(builder.axes(), {i}); };
  const Tensor chosen = builder.output(replaced(shape, 2, limit), DType::Int64, "chosen");
  Heap heap(builder, builder.output(shape, DType::Int64, "heap"),
            [&](const Expr& a, const Expr& b) {
              return (scores(at(a)) > scores(at(b))) | ((scores(at(a)) == scores(at(b))) & (a < b));
            });
  const Tensor waiting = builder.local({}, DType::Int64, "waiting");
  const Tensor kept = builder.local({}, DType::Int64, "kept");
  const Tensor cleared = builder.local({}, DType::Int64, "cleared");
  builder.store(waiting, {}, 0);
  builder.store(kept, {}, 0);
  builder.loop(limit, [&](const Expr& i) { builder.store(chosen, at(i), -1); });
  builder.loop(shape[2], [&](const Expr& i) {
    heap.set(i, i);
    heap.set(waiting(), i);
    builder.store(waiting, {}, waiting() + cast(DType::Int64, eligible(at(i))));
  });
  heap.build(builder.let(waiting()));
  builder.loop_while((waiting() > 0) & (kept() < limit), [&] {
    const Expr box = builder.let(heap[0]);
    heap.pop(builder.let(waiting()));
    builder.store(waiting, {}, waiting() - 1);
    builder.store(cleared, {}, 0);
    const Expr hidden = overlap(boxes, builder.axes()[0], box, chosen(at(cleared()))) > allowed();
    builder.loop_while(select(cleared() < kept(), !hidden, false),
                       [&] { builder.store(cleared, {}, cleared() + 1); });
    builder.when(cleared() == kept(), [&] {
      builder.store(chosen, at(kept()), box);
      builder.store(kept, {}, kept() + 1);
    });
  });
  return builder.finish();
}

}  // namespace

std::vector<Op> sorting_ops() {
  return {{"top_k", {{"count", Exprs{}}, {"largest", 1}}, top_k},
          {"non_max_suppression", {{"limit", Exprs{}}}, non_max_suppression}};
}

}  // namespace tw
