// Operators that pick elements by their values. Data decides the sizes of most of their results.
#include <algorithm>

#include "import/composites.h"
#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

/// One vector for each axis of `shape`, each with a new axis at `new_axis`.
Terms coordinates(Term positions, const Shape& shape, int new_axis) {
  Terms axes(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    axes[axis] = unsqueeze(axis == 0 ? positions : positions % shape[axis], new_axis);
    if (axis > 0) positions = positions / shape[axis];
  }
  return axes;
}

/// The indices of the first `count` rows of `keys` in sorted order.
Term sorted_rows(const Term& keys, const Expr& count, bool largest = false) {
  return keys.composer().apply("order_keys", {keys},
                               {{"count", Exprs{count}}, {"largest", std::int64_t{largest}}});
}

Term sorting_order(const Term& vector) { return sorted_rows(unsqueeze(vector, 1), vector.size(0)); }

Terms non_zero(Call& call) {
  const Term x = call.input(0);
  const Term positions = true_positions(cast(DType::Bool, x));
  if (x.rank() == 0) return {full(call.composer, DType::Int64, {0, positions.size(0)}, 0)};
  return {concat(coordinates(positions, x.shape(), 0), 0)};
}

Terms compress(Call& call) {
  const Term x = call.has("axis") ? call.input(0) : flatten(call.input(0));
  const std::int64_t axis = call.integer("axis", 0);
  const Term mask = flatten(call.input(1));
  return {gather(x, true_positions(slice(mask, 0, 0, min(mask.size(0), x.size(axis)))), axis)};
}

Terms top_k(Call& call) {
  const Term x = call.input(0);
  const std::int64_t axis = call.integer("axis", -1);
  const Expr count = call.opset < 10 ? Expr(call.positive("k")) : call.read_one(call.input(1));
  call.ignore("sorted");
  const Term keys = unsqueeze(move_axis(x, axis, -1), -1);
  const Term indices = move_axis(sorted_rows(keys, count, call.flag("largest", true)), -1, axis);
  return {gather_elements(x, indices, axis), indices};
}

Terms unique(Call& call) {
  Composer& composer = call.composer;
  const Term x = call.has("axis") ? call.input(0) : flatten(call.input(0));
  const std::int64_t axis = call.integer("axis", 0);
  const Term moved = move_axis(x, axis, 0);
  const Expr total = moved.size(0);
  const Term keys = reshape(moved, {total, product(part(moved.shape(), 1))});
  const Term order = sorted_rows(keys, total);
  const Term sorted = gather(keys, order, 0);
  const Term places = iota(composer, total);
  const Term changes = reduce("max", not_equal(sorted, gather(sorted, places - 1, 0)), {1});
  const Term is_start = squeeze(changes, 1) | equal(places, 0);
  const Term starts = true_positions(is_start);

  Term firsts = gather(order, starts, 0);
  Term counts = slice(pad(starts, 0, 0, 1, total), 0, 1, starts.size(0)) - starts;
  const Term groups = composer.apply("cumulative", {cast(DType::Int64, is_start)}) - 1;
  Term inverse = composer.apply("scatter_elements", {groups, order, groups});
  if (!call.flag("sorted", true)) {
    const Term by_appearance = sorting_order(firsts);
    firsts = gather(firsts, by_appearance, 0);
    counts = gather(counts, by_appearance, 0);
    inverse = gather(sorting_order(by_appearance), inverse, 0);
  }
  return {gather(x, firsts, axis), firsts, inverse, counts};
}

Terms non_max_suppression(Call& call) {
  Composer& composer = call.composer;
  Term boxes = ranked(call.input(0), 3, "the boxes");
  const Term scores = call.input(1);
  const auto scalar = [&](int position) {
    const Term given = call.optional_input(position);
    return given.defined() && !is_constant(product(given.shape()), 0) ? call.one(given) : Term();
  };
  if (call.flag("center_point_box")) {
    const Term centers = slice(boxes, 2, 0, 2);
    const Term halves = slice(boxes, 2, 2, 2) / 2;
    boxes = concat({centers - halves, centers + halves}, 2);
  }
  const Expr limit = scalar(2).defined() ? call.read_one(scalar(2)) : Expr(0);
  const Term overlap = scalar(3).defined() ? scalar(3) : composer.scalar(boxes.dtype(), 0);
  const Term eligible = scalar(4).defined() ? scores > scalar(4) : equal(scores, scores);
  const Term chosen = composer.apply("suppress_boxes", {boxes, scores, eligible, overlap},
                                     {{"limit", Exprs{limit}}});
  const Term positions = true_positions(chosen >= 0);
  Terms columns = coordinates(positions, chosen.shape(), 1);
  columns[2] = unsqueeze(gather(flatten(chosen), positions, 0), 1);
  return {concat(columns, 1)};
}

/// How often each of `grams` [G, n] occurs in each row of `x`, with its items `gap` apart.
Term count_grams(const Term& x, const Term& grams, std::int64_t gap) {
  Composer& composer = x.composer();
  const Expr places = max(x.size(1) - (grams.size(1) - 1) * gap, 0);
  const Term windows =
      gather(x, unsqueeze(iota(composer, places), 1) + iota(composer, grams.size(1)) * gap, 1);
  const Term found = reduce("min", equal(unsqueeze(windows, 2), grams), {3});
  return reshape(reduce("sum", cast(DType::Float32, found), {1}), {x.size(0), grams.size(0)});
}

Terms tf_idf(Call& call) {
  constexpr std::int64_t max_skips = 1000;
  Composer& composer = call.composer;
  if (call.has("pool_strings")) throw Unsupported("the element type string is not supported");
  const Term x = with_rank(cast(DType::Int64, call.input(0)), 2);
  const Term pool = composer.vector(to_shape(call.integers("pool_int64s")));
  const Ints targets = call.integers("ngram_indexes");
  Ints starts = call.integers("ngram_counts");
  starts.push_back(*as_integer(pool.size(0)));
  const std::int64_t shortest = call.positive("min_gram_length");
  const std::int64_t longest = call.positive("max_gram_length");
  const std::int64_t skips = call.integer("max_skip_count");
  if (skips > max_skips) throw Unsupported("\"max_skip_count\" is over 1000");
  if (targets.empty() || starts.size() < 2 || starts[0] < 0 || !std::ranges::is_sorted(starts)) {
    throw InvalidModel("the pool of n-grams is malformed");
  }
  Terms counts;
  for (std::int64_t n = 1; n < std::ssize(starts); ++n) {
    const std::int64_t items = starts[n] - starts[n - 1];
    const Term grams = reshape(slice(pool, 0, starts[n - 1], items), {items / n, n});
    Term count = full(composer, DType::Float32, {x.size(0), grams.size(0)}, 0);
    const std::int64_t gaps = n < shortest || n > longest || items == 0 ? 0
                              : n == 1                                  ? 1
                                                                        : skips + 1;
    for (std::int64_t gap = 1; gap <= gaps; ++gap) count = count + count_grams(x, grams, gap);
    counts.push_back(count);
  }
  const Term found = concat(counts, 1);
  const Expr width = Expr(std::ranges::max(targets)) + 1;
  Term y = composer.apply("scatter_elements",
                          {full(composer, DType::Float32, {x.size(0), width}, 0),
                           expand(composer.vector(to_shape(targets)), found.shape()), found},
                          {{"axis", 1}, {"reduction", "sum"}});
  const std::string mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  if (const Reals weights = call.reals("weights"); mode != "TF" && !weights.empty()) {
    y = y *
        composer.tensor(DType::Float32, {std::ssize(weights)}, {weights.begin(), weights.end()});
  }
  return {call.input(0).rank() == 2 ? y : squeeze(y, 0)};
}

}  // namespace

Operators selection_operators() {
  return {
      {"Compress", compress}, {"NonMaxSuppression", non_max_suppression},
      {"NonZero", non_zero},  {"TfIdfVectorizer", tf_idf, "Integer tokens."},
      {"TopK", top_k},        {"Unique", unique},
  };
}

}  // namespace tw::onnx
