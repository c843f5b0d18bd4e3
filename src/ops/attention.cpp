#include "ops/attention.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>

#include "ir/simplify.h"
#include "ops/family.h"
#include "te/definition.h"

namespace tw {
namespace {

constexpr std::array optional_operands = {"has_mask", "has_bias", "has_offset", "has_length",
                                          "has_factor"};

Expr read(const Tensor& operand, const Indices& item, const Indices& rest) {
  return te::inline_reads(read_broadcast(operand, joined(item, rest)),
                          [](const Tensor&) { return true; });
}

/// Each size of `operand` must be that of `shape`, or 1 along the first `loose` axes.
void expect_shape(OpCall& call, const Tensor& operand, const Shape& shape, std::size_t loose,
                  std::string_view role) {
  if (!operand.defined() || (operand.rank() == 0 && loose == shape.size())) return;
  expect_rank(operand, static_cast<int>(shape.size()), role);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr& size = operand.shape()[axis];
    if (axis < loose && is_constant(size, 1)) continue;
    call.require(size == shape[axis],
                 fmt::format("{} has the size {{}} along axis {}, not {{}}", role, axis),
                 {size, shape[axis]});
  }
}

void expect_dtype(const Tensor& operand, DType type, std::string_view role) {
  if (!operand.defined() || operand.dtype() == type) return;
  throw InvalidModel(
      fmt::format("{} must be {}, not {}", role, dtype_name(type), dtype_name(operand.dtype())));
}

Tensors attention(OpCall& call) {
  int count = 3;
  for (const char* flag : optional_operands) count += call.attrs.integer(flag) != 0 ? 1 : 0;
  call.expect_inputs(count);
  const int rank = std::max(call.inputs[0].rank(), 3);
  for (int i = 0; i < 3; ++i) {
    expect_rank(call.inputs[i], rank, "each of the query, the key and the value");
    expect_float(call.inputs[i]);
  }
  choice_of(call, "zeros", {"never", "masked", "undefined"});
  const AttentionFormulas a(call.attrs, call.inputs);
  a.check(call);

  const Shape rows = part(call.inputs[0].shape(), 0, rank - 1);
  const auto row_of = [&](const Indices& i) { return part(i, 0, rank - 1); };
  const auto row_at = [&](const Indices& i) {
    return AttentionFormulas::Row{part(i, 0, rank - 3), i[rank - 3], i[rank - 2]};
  };
  const auto score = [&](const Indices& i) {
    const AttentionFormulas::Row row = row_at(i);
    const Expr k = te::reduce_axis(a.depth);
    return a.score(
        row, i.back(),
        te::sum(a.query(row, k) * a.key(row.item, row.head / a.group, i.back(), k), {k}));
  };
  const Tensor scores = te::compute(joined(rows, {a.keys}), score, "scores");
  const Expr k = te::reduce_axis(a.keys);
  const Tensor peak = te::compute(
      rows, [&](const Indices& i) { return a.peak(scores(joined(i, {k})), {k}); }, "peak");
  const Tensor powers = te::compute(
      scores.shape(), [&](const Indices& i) { return exp(scores(i) - peak(row_of(i))); }, "powers");
  const Tensor total = te::compute(
      rows, [&](const Indices& i) { return te::sum(powers(joined(i, {k})), {k}); }, "total");
  const auto element = [&](const Indices& i) {
    const Expr value = a.value(part(i, 0, rank - 3), i[rank - 3] / a.group, k, i.back());
    const Expr sum = te::sum(powers(joined(row_of(i), {k})) * a.factor(row_at(i), k) * value, {k},
                             k < a.end(row_at(i).item, a.queries - 1));
    return cast(call.inputs[0].dtype(), a.result(sum, total(row_of(i))));
  };
  return {te::compute(joined(rows, {a.features}), element, "attention")};
}

}  // namespace

AttentionFormulas::AttentionFormulas(const Attrs& attrs, std::span<const Tensor> operands)
    : type(compute_type(operands[0].dtype())),
      items(part(operands[0].shape(), 0, operands[0].rank() - 3)),
      heads(operands[0].shape().end()[-3]),
      key_heads(operands[1].shape().end()[-3]),
      queries(operands[0].shape().end()[-2]),
      keys(operands[1].shape().end()[-2]),
      depth(operands[0].shape().back()),
      features(operands[2].shape().back()),
      group(same(heads, key_heads) ? integer(DType::Int64, 1) : simplify(heads / key_heads)),
      query_(operands[0]),
      key_(operands[1]),
      value_(operands[2]),
      scale_(attrs.real("scale")),
      softcap_(attrs.real("softcap")),
      fill_(attrs.real("fill")),
      is_causal_(attrs.integer("causal") != 0),
      window_(attrs.integer("window")),
      zeros_(attrs.text("zeros")) {
  const std::array slots = {&mask_, &bias_, &offset_, &length_, &factor_};
  for (std::size_t i = 0, next = 3; i < slots.size(); ++i) {
    if (attrs.integer(optional_operands[i]) != 0) *slots[i] = operands[next++];
  }
}

void AttentionFormulas::check(OpCall& call) const {
  call.require(group * key_heads == heads, "{} heads of queries cannot share {} heads of keys",
               {heads, key_heads});
  if (window_ < 0 || window_ > std::numeric_limits<std::int32_t>::max())
    throw InvalidModel(fmt::format("the window {} is not in [0, 2^31)", window_));
  const std::size_t batch = items.size();
  expect_shape(call, key_, joined(items, {key_heads, keys, depth}), batch, "the key");
  expect_shape(call, value_, joined(items, {key_heads, keys, features}), batch, "the value");
  expect_shape(call, mask_, joined(items, {heads, queries, keys}), batch + 3, "the mask");
  expect_shape(call, bias_, joined(items, {heads, queries, keys}), batch + 3, "the bias");
  expect_shape(call, offset_, joined(items, {1, 1, 1}), batch + 3, "the offset");
  expect_shape(call, length_, joined(items, {1, 1, 1}), batch + 3, "the length");
  expect_shape(call, factor_, joined(items, {heads, queries, keys}), batch + 3, "the factor");
  for (const Tensor& operand : {bias_, factor_}) {
    if (operand.defined()) expect_float(operand);
  }
  expect_dtype(mask_, DType::Bool, "the mask");
  expect_dtype(offset_, DType::Int64, "the offset");
  expect_dtype(length_, DType::Int64, "the length");
}

Expr AttentionFormulas::query(const Row& row, const Expr& k) const {
  const Expr element = cast(type, read(query_, row.item, {row.head, row.query, k}));
  return scale_ == 1 ? element : element * scale_;
}

Expr AttentionFormulas::key(const Indices& item, const Expr& key_head, const Expr& position,
                            const Expr& k) const {
  return cast(type, read(key_, item, {key_head, position, k}));
}

Expr AttentionFormulas::value(const Indices& item, const Expr& key_head, const Expr& position,
                              const Expr& feature) const {
  return cast(type, read(value_, item, {key_head, position, feature}));
}

/// The position of a query among the keys. Data is cut to where it matters, so nothing overflows.
Expr AttentionFormulas::place(const Indices& item, const Expr& query) const {
  if (!offset_.defined()) return query + keys - queries;
  return query + clamp(read(offset_, item, {0, 0, 0}), 0 - queries, keys + window_);
}

Expr AttentionFormulas::first(const Indices& item, const Expr& query) const {
  return window_ > 0 ? max(place(item, query) + 1 - window_, 0) : integer(DType::Int64, 0);
}

Expr AttentionFormulas::end(const Indices& item, const Expr& query) const {
  const Expr valid = length_.defined() ? clamp(read(length_, item, {0, 0, 0}), 0, keys) : keys;
  return is_causal_ ? min(place(item, query) + 1, valid) : valid;
}

Expr AttentionFormulas::score(const Row& row, const Expr& position, const Expr& product) const {
  const Indices at{row.head, row.query, position};
  Expr score = softcap_ > 0 ? tanh(product * (1 / softcap_)) * softcap_ : product;
  if (mask_.defined()) score = select(read(mask_, row.item, at), score, constant(type, fill_));
  if (bias_.defined()) {
    const Expr bias = cast(type, read(bias_, row.item, at));
    score = zeros_ == "masked" ? select(bias == lowest(type), bias, score + bias) : score + bias;
  }
  Expr is_seen = position < end(row.item, row.query);
  if (window_ > 0) is_seen = is_seen & (position >= first(row.item, row.query));
  return select(is_seen, score, lowest(type));
}

Expr AttentionFormulas::factor(const Row& row, const Expr& position) const {
  if (!has_factor()) return constant(type, 1.0);
  return select(position < keys,
                cast(type, read(factor_, row.item, {row.head, row.query, position})), 0);
}

/// A NaN need not be passed on, since it spoils its own power.
Expr AttentionFormulas::peak(const Expr& score, const Indices& axes, const Expr& where) const {
  const double least = type == DType::Float64 ? std::numeric_limits<double>::lowest()
                                              : std::numeric_limits<float>::lowest();
  const auto larger = [](const Expr& a, const Expr& b) { return select(a < b, b, a); };
  return te::reduce(score, axes, larger, constant(type, least), where);
}

/// The total is at least 1, unless no key is left or a score is not a number.
Expr AttentionFormulas::result(const Expr& sum, const Expr& total) const {
  if (zeros_ == "masked") return sum * (1 / max(total, 1));
  return select(zeros_ == "undefined" ? total > 0 : keys > 0, sum * (1 / total), 0);
}

bool AttentionFormulas::needs_products() const {
  const Shape sizes{heads, queries, keys, depth, features};
  if (is_constant(simplify(product(joined(items, sizes))), 0)) return false;
  const Indices at = te::axes_of(sizes);
  const Expr sum = variable("sum", type);
  return uses(simplify(score({te::axes_of(items), at[0], at[1]}, at[2], sum)), sum);
}

Expr AttentionFormulas::flops() const {
  Expr seen = window_ > 0 && is_causal_ ? min(keys, window_) : keys;
  if (is_causal_ && !offset_.defined()) seen = min(seen, max(keys - queries / 2, keys / 2));
  return 2 * product(items) * heads * queries * seen * (depth + features);
}

std::vector<Op> attention_ops() {
  std::vector<AttrSpec> attrs = {{"scale", 1.0}, {"softcap", 0.0}, {"fill", -HUGE_VAL},
                                 {"causal", 0},  {"window", 0},    {"zeros", "masked"}};
  for (const char* flag : optional_operands) attrs.push_back({flag, 0});
  return {{std::string(attention_op), attrs, attention}};
}

}  // namespace tw
