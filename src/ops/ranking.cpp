#include "ops/ranking.h"

#include "ir/simplify.h"
#include "ops/family.h"
#include "ops/sorter.h"

namespace tw {
namespace {

/// Enough for the threads of a GPU's block.
constexpr std::int64_t max_chunks = 256;

/// Which items may be among the first `count` of the builder's row.
ExprFunction contenders(te::Builder& builder, const Ranking& ranking, const Expr& count,
                        DType key_type) {
  if (!is_constant(ranking.width, 1) || can_prove(2 * count > ranking.total) ||
      can_prove(count == ranking.total)) {
    return [](const Expr&) { return Expr(true); };
  }
  const Tensor keys = builder.local({ranking.total}, key_type, "all_keys");
  independent_loop(builder, ranking.total, [&](const Expr& item) {
    builder.store(keys, {item}, ranking.key(builder.axes(), item, 0));
  });
  const Expr bound = bound_on_smallest(builder, keys, ranking.total, count);
  return [=](const Expr& item) { return keys(item) <= bound; };
}

Tensor first_in_order(const Ranking& ranking, const Expr& count) {
  te::Builder builder(ranking.rows);
  const Indices& row = builder.axes();
  const Tensor result = builder.output(joined(ranking.rows, {count}), DType::Int64, "first");
  const DType type = ranking.key(row, 0, 0).dtype();
  const Sorter sorter(builder, ranking.total, type, contenders(builder, ranking, count, type));
  builder.loop(ranking.width, [&](const Expr& i) {
    sorter.sort_by([&](const Expr& item) { return ranking.key(row, item, ranking.width - 1 - i); });
  });
  builder.loop(count, [&](const Expr& i) { builder.store(result, joined(row, {i}), sorter[i]); });
  return builder.finish()[0];
}

/// Descriptions of boxes, with an array for each of their numbers.
class Descriptions {
 public:
  Descriptions(te::Builder& builder, const Exprs& sample, const Expr& count) : builder_(builder) {
    for (const Expr& number : sample)
      arrays_.push_back(builder.local({count}, number.dtype(), "described"));
  }

  Exprs operator[](const Expr& place) const {
    Exprs numbers;
    for (const Tensor& array : arrays_) numbers.push_back(array(place));
    return numbers;
  }

  void set(const Expr& place, const Exprs& numbers) const {
    for (std::size_t i = 0; i < numbers.size(); ++i)
      builder_.store(arrays_[i], {place}, numbers[i]);
  }

 private:
  te::Builder& builder_;
  Tensors arrays_;
};

/// Takes the candidates in order, one for each lane. They meet the boxes that have been kept, and
/// then each one that survives is kept and meets the rest.
Tensor suppress(const Suppression& problem) {
  te::Builder builder(problem.rows);
  const Indices& row = builder.axes();
  const Tensor chosen =
      builder.output(joined(problem.rows, {problem.limit}), DType::Int64, "chosen");
  independent_loop(builder, problem.limit,
                   [&](const Expr& i) { builder.store(chosen, joined(row, {i}), -1); });
  const auto key = [&](const Expr& box) { return sort_key(problem.score(row, box), true); };
  const Sorter order(builder, problem.total, key(0).dtype(),
                     [&](const Expr& box) { return problem.eligible(row, box); });
  order.sort_by(key);

  const Expr count = builder.let(min(order.size(), problem.considered));
  const Descriptions keepers(builder, problem.describe(row, 0), problem.limit);
  const Tensor kept = new_scalar(builder, 0, "kept");
  const Tensor next = new_scalar(builder, 0, "next");
  builder.loop_while((next() < count) & (kept() < problem.limit), [&] {
    const Expr first = builder.let(next());
    const Descriptions lanes(builder, problem.describe(row, 0), ranking_lanes);
    const Tensor hidden = builder.local({ranking_lanes}, DType::Int32, "hidden");
    builder.loop(ranking_lanes, [&](const Expr& lane) {
      lanes.set(lane, problem.describe(row, builder.let(order[min(first + lane, count - 1)])));
      builder.store(hidden, {lane}, -cast(DType::Int32, first + lane >= count));
    });
    const auto meet = [&](const Tensor& keeper) {
      const Exprs box = keepers[builder.let(keeper())];
      independent_loop(builder, ranking_lanes, [&](const Expr& lane) {
        builder.store(hidden, {lane},
                      hidden(lane) | -cast(DType::Int32, problem.overlaps(lanes[lane], box)));
      });
      builder.store(keeper, {}, keeper() + 1);
    };
    // A `while` can be interrupted.
    const Tensor met = new_scalar(builder, 0, "met");
    builder.loop_while(met() < kept(), [&] { meet(met); });
    builder.loop(ranking_lanes, [&](const Expr& lane) {
      builder.when((hidden(lane) == 0) & (kept() < problem.limit), [&] {
        builder.store(chosen, joined(row, {kept()}), order[first + lane]);
        keepers.set(kept(), lanes[lane]);
        meet(kept);
      });
    });
    builder.store(next, {}, first + ranking_lanes);
  });
  return builder.finish()[0];
}

/// A signed integer of 32 or 64 bits, in the order of the values.
Expr ascending_key(const Expr& value) {
  const DType from = value.dtype();
  const DType type = size_of(from) == 8 ? DType::Int64 : DType::Int32;
  if (!is_float(from)) {
    const bool fits = is_signed(from) || size_of(from) < size_of(type);
    return fits ? cast(type, value) : bitcast(type, value) ^ lowest(type);
  }
  const Expr bits = bitcast(type, widen(value));
  const Expr magnitude = bits & highest(type);
  const Expr infinity = bitcast(type, highest(compute_type(from)));
  return select(magnitude > infinity, highest(type), select(bits < 0, -magnitude, magnitude));
}

}  // namespace

Expr sort_key(const Expr& value, bool descending) {
  return descending ? ~ascending_key(value) : ascending_key(value);
}

Tensor new_scalar(te::Builder& builder, const Expr& value, std::string name) {
  Tensor scalar = builder.local({}, value.dtype(), std::move(name));
  builder.store(scalar, {}, value);
  return scalar;
}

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
