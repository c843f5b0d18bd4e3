// Attention on tensor cores. A warp takes rows of its own through the keys once. A step's scores
// are one product, and a running softmax of them and the values is the other. They go from one to
// the next in registers.
#include <algorithm>

#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"
#include "strategy/gpu/loops.h"
#include "strategy/gpu/tensor_cores.h"
#include "te/definition.h"
#include "te/running_softmax.h"

namespace tw::gpu {
namespace {

constexpr std::int64_t warps = 4, threads = warps * warp_threads;
constexpr std::int64_t buffers = 2;

/// A multiplier's columns.
constexpr std::int64_t cell = 8;

/// Wider sums would not fit in a thread's registers.
constexpr std::int64_t max_features = 256;

/// Of a step's keys and values. Those that must be rounded wait in registers on their way.
constexpr std::int64_t max_step_elements = 96 * threads;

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

  std::int64_t elements() const { return keys * (depth + width()); }

  /// The rows of the values may be padded by a cell.
  std::int64_t shared_bytes(DType type) const {
    return (height() * depth + buffers * (elements() + keys * cell)) * size_of(type);
  }
};

std::optional<Steps> choose_steps(const Attention& a, const Multiplier& multiplier) {
  Steps steps{typical(rounded_up(a.depth, multiplier.k)), typical(rounded_up(a.features, cell))};
  // Eight lanes copy 32 floats at once. In two padded rows, some would meet in a bank.
  if (multiplier.data == DType::Float32) steps.features = std::max(steps.features, 3 * cell);
  const Gpu& gpu = a.target.gpu;
  const auto fits = [&](const Steps& some) {
    return some.shared_bytes(multiplier.data) <= gpu.shared_bytes &&
           some.sum_bytes() <= gpu.register_bytes * 5 / 8 && some.elements() <= max_step_elements;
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
        positions_(rounded_up(a.keys, steps.keys)),
        queries_(queries(), rows_[1], steps.depth, "queries"),
        keys_(keys(), positions_, steps.depth, "keys"),
        values_(values(), steps.width(), positions_, "values"),
        products_(define_products()),
        running_(define_running()) {}

  Shape domain() const { return {rows_[0], rows_[1], steps_.features}; }

  Expr element(const Indices& i) const {
    return a_.result(te::sum_of(running_(i)),
                     te::sum_of(running_(i[0], i[1], steps_.features + i[2] % cell)));
  }

  void schedule(Schedule& s, const Tensor& output) const {
    const std::vector<Loop> loops = s.get_loops(output);
    const auto [tile, row] = s.split(loops[1], steps_.height());
    const Loop block = s.fuse({loops[0], tile});
    s.bind(block, GpuAxis::BlockX);
    give_to_warps(s, row, loops[2], steps_.rows, steps_.features, multiplier_);
    schedule_steps(s, block);
    queries_.schedule(s, block, threads, steps_.height(), steps_.depth);
  }

 private:
  Factor queries() const {
    const auto element = [this](const Expr& head, const Expr& row, const Expr& k) {
      return without_scale(a_.query(a_.row_of(head, row), k)).first;
    };
    return factor_of(element, multiplier_.data, rows_[0], a_.rows, a_.depth);
  }

  Factor keys() const {
    return factor_of(std::bind_front(&Attention::key_at, &a_), multiplier_.weights, rows_[0],
                     a_.keys, a_.depth);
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

  Tensor define_products() const {
    const auto sum = [&](const Indices& i) {
      const Expr k = te::reduce_axis(steps_.depth);
      return te::sum(queries_(i[0], i[1], k, a_.type) * keys_(i[0], i[2], k, a_.type), {k});
    };
    return te::compute({rows_[0], rows_[1], positions_}, sum, "products");
  }

  /// The rows that fill the last tile repeat the last row.
  Attention::Row row_of(const Expr& head, const Expr& row) const {
    return a_.row_of(head, min(row, a_.rows - 1));
  }

  Expr score(const Indices& i, const Expr& position) const {
    const Attention::Row row = row_of(i[0], i[1]);
    const Expr scale = without_scale(a_.query(row, te::reduce_axis(a_.depth))).second;
    return a_.score(row, position, products_(i[0], i[1], position) * scale);
  }

  /// Whether any row of the tile sees any key of the step.
  Expr sees(const Indices& i, const Expr& step) const {
    if (!a_.hides_keys()) return true;
    const Expr top = i[1] / steps_.height() * steps_.height();
    return a_.sees(i[0], row_of(i[0], top).query, row_of(i[0], top + steps_.height() - 1).query,
                   step * steps_.keys, steps_.keys);
  }

  Tensor define_running() const {
    const auto join = [&](const Indices& i) {
      const Indices k{te::reduce_axis(simplify(positions_ / steps_.keys), "step"),
                      te::reduce_axis(steps_.keys)};
      const Expr position = k[0] * steps_.keys + k[1];
      const Expr term = te::with_peak(score(i, position), values_(i[0], i[2], position, a_.type));
      return te::join_softmaxes(term, k, sees(i, k[0]));
    };
    return te::compute({rows_[0], rows_[1], steps_.width()}, join, "running");
  }

  void schedule_steps(Schedule& s, Loop block) const {
    std::vector<Loop> loops = s.get_loops(running_);
    const Loop step = loops[3];
    s.compute_at(running_, block);
    s.reorder({step, loops[1], loops[2]});
    give_to_warps(s, loops[1], loops[2], steps_.rows, steps_.width(), multiplier_);
    values_.schedule(s, step, threads, steps_.width(), steps_.keys);

    loops = s.get_loops(products_);
    s.compute_at(products_, step);
    give_to_warps(s, loops[1], loops[2], steps_.rows, steps_.keys, multiplier_);
    keys_.schedule(s, step, threads, steps_.keys, steps_.depth);
    s.pipeline(step, buffers);
  }

  const Attention& a_;
  const Multiplier& multiplier_;
  Steps steps_;
  Shape rows_;      ///< The key heads, and the padded rows of each.
  Expr positions_;  ///< The keys, padded.
  TensorSlab queries_, keys_, values_;
  Tensor products_, running_;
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
