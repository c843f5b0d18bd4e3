// Attention on tensor cores. A warp has rows of its own, and goes through the keys twice: for each
// row's peak, and then for the powers, which go from one product to the next in registers. A
// running softmax would spare the first product, but rescale every sum at each step on the slower
// units.
#include <algorithm>

#include "ir/simplify.h"
#include "ops/softmax.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tensor_cores.h"
#include "te/definition.h"

namespace tw::gpu {
namespace {

constexpr std::int64_t warps = 4, threads = warps * warp_threads;
constexpr std::int64_t buffers = 2;

/// The sums of eight rows and columns lie in a warp, with two neighbours in each lane.
constexpr std::int64_t cell = 8, row_lanes = 4;

/// Wider sums would not fit in a thread's registers.
constexpr std::int64_t max_features = 256;

struct Steps {
  std::int64_t depth, features;  ///< Padded.
  std::int64_t rows = 16;        ///< Of a warp.
  std::int64_t keys = 64;

  std::int64_t height() const { return warps * rows; }

  /// A further cell of values holds ones, whose sums are the totals of the rounded powers.
  std::int64_t width() const { return features + cell; }

  /// Of one thread.
  std::int64_t sum_bytes() const {
    return rows * (keys + width()) / warp_threads * size_of(DType::Float32);
  }

  std::int64_t shared_bytes(DType type) const {
    return (height() * depth + buffers * keys * (2 * depth + width() + cell)) * size_of(type) +
           height() * (row_lanes + 1) * size_of(DType::Float32);
  }
};

std::optional<Steps> choose_steps(const Attention& a, const Multiplier& multiplier) {
  Steps steps{typical(rounded_up(a.depth, multiplier.k)), typical(rounded_up(a.features, cell))};
  const Gpu& gpu = a.target.gpu;
  const auto fits = [&](const Steps& some) {
    return some.shared_bytes(multiplier.data) <= gpu.shared_bytes &&
           some.sum_bytes() <= gpu.register_bytes * 5 / 8;
  };
  while (steps.keys > 2 * cell && (!fits(steps) || typical(a.keys) <= steps.keys / 2))
    steps.keys /= 2;
  if (!fits(steps)) return {};
  // Twice the rows share each load of keys and values, if that leaves blocks enough.
  const Steps taller{steps.depth, steps.features, 2 * steps.rows, std::min(steps.keys, 4 * cell)};
  const std::int64_t blocks = smallest(a.all_key_heads) * (typical(a.rows) / taller.height());
  const bool may_grow = fits(taller) && taller.sum_bytes() <= gpu.register_bytes / 2;
  return may_grow && decide("tall warps", blocks >= 2 * gpu.multiprocessors) ? taller : steps;
}

/// Lies as its operand does, and along the depth if that lies neither way.
Factor factor_of(const Factor::Element& given, DType type, const Expr& batches, const Expr& size,
                 const Expr& depth) {
  const auto element = [given, type](const Expr& batch, const Expr& line, const Expr& k) {
    return as_operand(type, given(batch, line, k));
  };
  const Indices i = te::axes_of({batches, size, depth});
  const Expr sample = element(i[0], i[1], i[2]);
  return {element, batches, size, depth, runs_along(sample, i[2]) || !runs_along(sample, i[1])};
}

/// The scale of the queries, which is applied to the scores so that it rounds nothing.
std::pair<Expr, Expr> without_scale(const Expr& query) {
  if (query->kind != Kind::Mul || query->args[1]->kind != Kind::Const) return {query, 1.0};
  return {query->args[0], query->args[1]};
}

class TensorAttention {
 public:
  TensorAttention(const Attention& a, const Multiplier& multiplier, const Steps& steps)
      : a_(a),
        multiplier_(multiplier),
        steps_(steps),
        rows_{a.all_key_heads, rounded_up(a.rows, steps.height())},
        keys_(rounded_up(a.keys, steps.keys)),
        queries_(queries(), rows_[1], steps.depth, "queries"),
        first_(define_products("first")),
        second_(define_products("second")),
        values_(values(), steps.width(), keys_, "values") {
    define_peaks();
    define_sums();
  }

  Shape domain() const { return {rows_[0], rows_[1], steps_.features}; }

  Expr element(const Indices& i) const {
    return a_.result(sums_(i), sums_(i[0], i[1], steps_.features + i[2] % cell));
  }

  void schedule(Schedule& s, const Tensor& output) const {
    const std::vector<Loop> loops = s.get_loops(output);
    const auto [tile, row] = s.split(loops[1], steps_.height());
    const Loop block = s.fuse({loops[0], tile});
    s.bind(block, GpuAxis::BlockX);
    give_to_warps(s, row, loops[2], steps_.rows, steps_.features, multiplier_);
    schedule_sums(s, block);
    schedule_peaks(s, block);
    queries_.schedule(s, block, threads, steps_.height(), steps_.depth);
  }

 private:
  /// Those of the queries and a copy of the keys.
  struct Products {
    TensorSlab keys;
    Tensor stage;
  };

  Factor queries() const {
    const auto element = [this](const Expr& head, const Expr& row, const Expr& k) {
      return without_scale(a_.query(a_.row_of(head, row), k)).first;
    };
    return factor_of(element, multiplier_.data, rows_[0], a_.rows, a_.depth);
  }

  /// What lies beyond the length may be anything.
  Factor values() const {
    const auto element = [this](const Expr& head, const Expr& feature, const Expr& position) {
      const Expr end = a_.end(a_.item_of(head), a_.queries - 1);
      const Expr value = a_.value_at(head, position, feature);
      return can_prove(end >= a_.keys) ? value : select(position < end, value, 0);
    };
    Factor factor = factor_of(element, multiplier_.weights, rows_[0], a_.features, a_.keys);
    factor.element = [this, inside = factor.element](const Expr& head, const Expr& feature,
                                                     const Expr& position) {
      return select(is_below(feature, steps_.features, cell), inside(head, feature, position), 1);
    };
    return factor;
  }

  Products define_products(const std::string& name) const {
    const Factor factor = factor_of(std::bind_front(&Attention::key_at, &a_), multiplier_.weights,
                                    rows_[0], a_.keys, a_.depth);
    const TensorSlab keys(factor, keys_, steps_.depth, name + "_keys");
    const auto sum = [&](const Indices& i) {
      const Expr k = te::reduce_axis(steps_.depth);
      return te::sum(queries_(i[0], i[1], k, a_.type) * keys(i[0], i[2], k, a_.type), {k});
    };
    return {keys, te::compute({rows_[0], rows_[1], keys_}, sum, name + "_products")};
  }

  /// The rows that fill the last tile repeat the last row.
  Attention::Row row_of(const Expr& head, const Expr& row) const {
    return a_.row_of(head, min(row, a_.rows - 1));
  }

  Expr score(const Products& products, const Indices& i, const Expr& position) const {
    const Attention::Row row = row_of(i[0], i[1]);
    const Expr scale = without_scale(a_.query(row, te::reduce_axis(a_.depth))).second;
    return a_.score(row, position, products.stage(i[0], i[1], position) * scale);
  }

  /// Whether any row of the tile sees any key of the step.
  Expr sees(const Indices& i, const Expr& step) const {
    if (!a_.hides_keys()) return true;
    const Expr top = i[1] / steps_.height() * steps_.height();
    return a_.sees(i[0], row_of(i[0], top).query, row_of(i[0], top + steps_.height() - 1).query,
                   step * steps_.keys, steps_.keys);
  }

  Expr step_axis() const { return te::reduce_axis(simplify(keys_ / steps_.keys), "step"); }

  /// Each lane finds the peaks of its own keys, and passes them on at the end.
  void define_peaks() {
    const auto own = [&](const Indices& i) {
      const Indices k{step_axis(), te::reduce_axis(steps_.keys / cell), te::reduce_axis(2)};
      const Expr position = k[0] * steps_.keys + k[1] * cell + i[2] * 2 + k[2];
      return a_.peak(score(first_, i, position), k, sees(i, k[0]));
    };
    own_peaks_ = te::compute({rows_[0], rows_[1], row_lanes}, own, "own_peaks");
    shown_peaks_ = te::compute(own_peaks_.shape(), own_peaks_, "shown_peaks");
    const auto highest = [&](const Indices& i) {
      const Expr lane = te::reduce_axis(row_lanes);
      return a_.peak(shown_peaks_(i[0], i[1], lane), {lane});
    };
    peaks_ = te::compute(rows_, highest, "peaks");
  }

  void define_sums() {
    const auto sum = [&](const Indices& i) {
      const Indices k{step_axis(), te::reduce_axis(steps_.keys)};
      const Expr position = k[0] * steps_.keys + k[1];
      const Expr power =
          cast(multiplier_.data, power_below(score(second_, i, position), peaks_(i[0], i[1])));
      return te::sum(cast(a_.type, power) * values_(i[0], i[2], position, a_.type), k,
                     sees(i, k[0]));
    };
    sums_ = te::compute({rows_[0], rows_[1], steps_.width()}, sum, "sums");
  }

  void schedule_products(Schedule& s, const Products& products, Loop step) const {
    const std::vector<Loop> loops = s.get_loops(products.stage);
    s.compute_at(products.stage, step);
    give_to_warps(s, loops[1], loops[2], steps_.rows, steps_.keys, multiplier_);
    products.keys.schedule(s, step, threads, steps_.keys, steps_.depth);
    s.pipeline(step, buffers);
  }

  void schedule_sums(Schedule& s, Loop block) const {
    const std::vector<Loop> loops = s.get_loops(sums_);
    s.compute_at(sums_, block);
    s.reorder({loops[3], loops[1], loops[2]});
    give_to_warps(s, loops[1], loops[2], steps_.rows, steps_.width(), multiplier_);
    values_.schedule(s, loops[3], threads, steps_.width(), steps_.keys);
    schedule_products(s, second_, loops[3]);
  }

  /// Gives the rows and the lanes of a row to the threads that hold their scores.
  void follow_sums(Schedule& s, Loop rows, Loop lane) const {
    const std::vector<Loop> parts = s.split(rows, {std::nullopt, steps_.rows / cell, cell});
    s.reorder({parts[0], parts[2], lane, parts[1]});
    s.bind(parts[0], GpuAxis::ThreadZ);
    s.bind(s.fuse({parts[2], lane}), GpuAxis::ThreadX);
    s.unroll(parts[1]);
  }

  void schedule_peaks(Schedule& s, Loop block) const {
    std::vector<Loop> loops = s.get_loops(peaks_);
    s.compute_at(peaks_, block);
    s.bind(loops[1], GpuAxis::ThreadX);
    s.unroll(loops[2]);

    loops = s.get_loops(shown_peaks_);
    s.compute_at(shown_peaks_, block);
    follow_sums(s, loops[1], loops[2]);

    loops = s.get_loops(own_peaks_);
    s.compute_at(own_peaks_, block);
    s.reorder({loops[3], loops[1], loops[2]});
    follow_sums(s, loops[1], loops[2]);
    s.unroll(loops[4]);
    s.unroll(loops[5]);
    schedule_products(s, first_, loops[3]);
  }

  const Attention& a_;
  const Multiplier& multiplier_;
  Steps steps_;
  Shape rows_;  ///< The key heads, and the padded rows of each.
  Expr keys_;
  TensorSlab queries_;
  Products first_, second_;
  TensorSlab values_;
  Tensor own_peaks_, shown_peaks_, peaks_, sums_;
};

}  // namespace

bool attention_suits_tensor_cores(const Graph& graph, const Node& node) {
  const Shape& query = graph[node.inputs[0]].shape;
  const auto sizes = as_integers(Shape{query.back(), graph[node.inputs[2]].shape.back()});
  return sizes && std::ranges::max(*sizes) <= max_features && typical(query.end()[-2]) > cell &&
         node.attrs.integer("has_factor") == 0;
}

std::optional<ScheduledKernel> tensor_attention(Draft& draft,
                                                AttentionVariant (*few)(const Attention&)) {
  const Multiplier* multiplier = tensor_multiplier(draft);
  const std::optional<Steps> steps =
      multiplier != nullptr ? choose_steps(Attention(draft), *multiplier) : std::nullopt;
  if (!steps) return {};
  const auto many = [&](const Attention& a, Shape& domain) {
    const auto stages = std::make_shared<const TensorAttention>(a, *multiplier, *steps);
    domain = stages->domain();
    return AttentionVariant{std::bind_front(&TensorAttention::element, stages),
                            std::bind_front(&TensorAttention::schedule, stages)};
  };
  ScheduledKernel kernel = attend(draft, many, few);
  kernel.implementation = named_for(kernel.implementation, *multiplier);
  return kernel;
}

}  // namespace tw::gpu
