#include "ops/ranking.h"

#include "ops/family.h"

namespace tw {
namespace {

/// Enough for the threads of a GPU's block.
constexpr std::int64_t max_chunks = 256;

/// A heap of indices in an array.
class Heap {
 public:
  /// Whether the first index belongs nearer the top than the second. It may write statements.
  using Order = std::function<Expr(const Expr&, const Expr&)>;

  Heap(te::Builder& builder, Tensor slots, Order above)
      : builder_(builder), slots_(std::move(slots)), above_(std::move(above)) {}

  Expr operator[](const Expr& slot) const { return slots_(slot); }
  void set(const Expr& slot, const Expr& index) { builder_.store(slots_, {slot}, index); }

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

Tensor first_in_order(const Ranking& ranking, const Expr& count) {
  te::Builder builder(ranking.rows);
  const Tensor result = builder.output(joined(ranking.rows, {count}), DType::Int64, "first");
  const auto sorts_later = [&](const Expr& first, const Expr& second) {
    const Expr a = builder.let(first);
    return ranking.sorts_later(builder, a, builder.let(second));
  };
  // The top of the heap is the worst of the best so far.
  Heap heap(builder, builder.local({count}, DType::Int64, "heap"), sorts_later);
  builder.loop(count, [&](const Expr& i) { heap.set(i, i); });
  heap.build(count);
  builder.loop(select(count > 0, ranking.total - count, 0), [&](const Expr& i) {
    builder.when(sorts_later(heap[0], count + i), [&] { heap.replace_top(count + i, count); });
  });
  builder.loop(count, [&](const Expr& i) {
    builder.store(result, joined(builder.axes(), {count - 1 - i}), heap[0]);
    heap.pop(count - i);
  });
  return builder.finish()[0];
}

Tensor suppress(const Suppression& problem) {
  te::Builder builder(problem.rows);
  const Indices& row = builder.axes();
  const auto at = [&](const Expr& i) { return joined(row, {i}); };
  const Tensor chosen =
      builder.output(joined(problem.rows, {problem.limit}), DType::Int64, "chosen");
  Heap heap(builder, builder.local({problem.total}, DType::Int64, "heap"),
            [&](const Expr& a, const Expr& b) { return problem.is_better(row, a, b); });
  const Tensor waiting = builder.local({}, DType::Int64, "waiting");
  const Tensor kept = builder.local({}, DType::Int64, "kept");
  const Tensor cleared = builder.local({}, DType::Int64, "cleared");
  builder.store(waiting, {}, 0);
  builder.store(kept, {}, 0);
  builder.loop(problem.limit, [&](const Expr& i) { builder.store(chosen, at(i), -1); });
  builder.loop(problem.total, [&](const Expr& i) {
    heap.set(waiting(), i);
    builder.store(waiting, {}, waiting() + cast(DType::Int64, problem.eligible(row, i)));
  });
  heap.build(builder.let(waiting()));
  const Expr ignored = builder.let(max(waiting() - problem.considered, 0));
  builder.loop_while((waiting() > ignored) & (kept() < problem.limit), [&] {
    const Expr box = builder.let(heap[0]);
    heap.pop(builder.let(waiting()));
    builder.store(waiting, {}, waiting() - 1);
    builder.store(cleared, {}, 0);
    const Expr hidden = problem.overlaps(row, box, chosen(at(cleared())));
    builder.loop_while(select(cleared() < kept(), !hidden, false),
                       [&] { builder.store(cleared, {}, cleared() + 1); });
    builder.when(cleared() == kept(), [&] {
      builder.store(chosen, at(kept()), box);
      builder.store(kept, {}, kept() + 1);
    });
  });
  return builder.finish()[0];
}

}  // namespace

Ranker serial_ranker() { return {first_in_order, suppress}; }

void independent_loop(te::Builder& builder, const Expr& extent,
                      const std::function<void(const Expr&)>& body) {
  body(builder.begin_independent_for(extent));
  builder.end();
}

/// Each chunk counts its own, and then goes on from the count of those before it.
Expr compact(te::Builder& builder, const Expr& total,
             const std::function<Expr(const Expr&)>& wanted,
             const std::function<void(const Expr& index, const Expr& number)>& place) {
  const std::int64_t chunks =
      std::clamp<std::int64_t>(as_integer(total).value_or(max_chunks), 1, max_chunks);
  const Expr length = ceil_div(total, chunks);
  const Tensor starts = builder.local({chunks + 1}, DType::Int64, "starts");
  const auto go_through = [&](const Expr& chunk, const Expr& start, bool places) {
    Tensor number = builder.local({}, DType::Int64, "number");
    builder.store(number, {}, start);
    builder.loop(clamp(total - chunk * length, 0, length), [&](const Expr& i) {
      builder.when(wanted(chunk * length + i), [&] {
        if (places) place(chunk * length + i, number());
        builder.store(number, {}, number() + 1);
      });
    });
    return number;
  };
  independent_loop(builder, chunks, [&](const Expr& chunk) {
    builder.store(starts, {chunk + 1}, go_through(chunk, 0, false)());
  });
  builder.store(starts, {0}, 0);
  builder.loop(chunks,
               [&](const Expr& i) { builder.store(starts, {i + 1}, starts(i) + starts(i + 1)); });
  independent_loop(builder, chunks,
                   [&](const Expr& chunk) { go_through(chunk, starts(chunk), true); });
  return builder.let(starts(chunks));
}

}  // namespace tw
