#include "schedule/tensorize.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "schedule/factors.h"
#include "schedule/steps.h"
#include "target/multipliers.h"
#include "te/running_softmax.h"

namespace tw {
namespace {

/// The axes of a stage that one of its loops runs over.
Indices axes_under(const Stage& stage, IterId loop) {
  std::set<IterId> above{loop};
  for (const Relation& relation : stage.relations | std::views::reverse) {
    if (relation.fuses && above.contains(relation.whole)) {
      above.insert({relation.outer, relation.inner});
    } else if (!relation.fuses &&
               (above.contains(relation.outer) || above.contains(relation.inner))) {
      above.insert(relation.whole);
    }
  }
  const Indices all = all_axes(*stage.definition);
  Indices axes;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (above.contains(stage.roots[i])) axes.push_back(all[i]);
  }
  return axes;
}

class NestChecker {
 public:
  NestChecker(const ScheduleState& state, IterId first)
      : state_(state),
        first_(first),
        stage_(state.stages[state.iters[first].stage]),
        multiplier_(*state.iters[first].multiplier) {}

  TensorizedLoops check() {
    const Definition& definition = *stage_.definition;
    expect(!definition.body, "its stage has statements");
    expect(!multiplier_.saturates(), "that saturates, which would change the sums");
    find_loops();
    for (const IterId outer : state_.path_to(first_)) {
      const LoopKind kind = state_.iters[outer].kind;
      if (kind == LoopKind::Vectorized || (kind == LoopKind::ThreadX && multiplier_.by_warp))
        refuse(fmt::format("it is inside the {} loop {}", loop_kind_name(kind), name(outer)));
    }
    if (const auto term = te::softmax_term(definition); term && multiplier_.by_warp) {
      check_softmax(term->front(), term->back());
    } else if (definition.reduction) {
      find_data(definition);
    }
    return loops_;
  }

 private:
  std::string name(IterId loop) const { return loop_name(state_, loop); }

  [[noreturn]] void refuse(std::string_view why) const {
    throw ScheduleError(fmt::format("the loop {} cannot be computed by {}: {}", name(first_),
                                    multiplier_.name, why));
  }

  void expect(bool condition, std::string_view why) const {
    if (!condition) refuse(why);
  }

  void find_loops() {
    std::vector<IterId> spatial;
    std::vector<IterId> reducing;
    for (const IterId loop : stage_.loops | std::views::drop(state_.position(first_))) {
      const Iter& iter = state_.iters[loop];
      (iter.reduces ? reducing : spatial).push_back(loop);
      if (iter.kind != LoopKind::Serial || iter.buffers > 1 ||
          (loop != first_ && iter.multiplier != nullptr)) {
        refuse(fmt::format("the loop {} inside it is not plain", name(loop)));
      }
      const auto is_tenant = [&](const Stage& other) { return other.compute_at == loop; };
      if (std::ranges::any_of(state_.stages, is_tenant) ||
          std::ranges::count(state_.prefetches, loop, &PrefetchHint::within) > 0) {
        refuse(fmt::format("a stage or a prefetch is placed in the loop {}", name(loop)));
      }
    }
    const bool reduces = stage_.definition->reduction.has_value();
    expect((spatial.size() == 2 || (spatial.size() == 1 && !multiplier_.by_warp)) &&
               reducing.size() == (reduces || !multiplier_.by_warp ? 1U : 0U),
           "from there inward there must be one loop each over rows, columns and a sum's depth");
    loops_ = {spatial.size() == 2 ? spatial[0] : none, spatial.back(),
              reduces ? reducing[0] : none};
    expect(std::ranges::none_of(axes_under(stage_, loops_.columns),
                                [&](const Expr& axis) { return varies(axis, loops_.rows); }),
           "its rows and its columns are parts of one axis");
  }

  bool varies(const Expr& expr, IterId loop) const {
    return loop != none && std::ranges::any_of(axes_under(stage_, loop),
                                               [&](const Expr& axis) { return uses(expr, axis); });
  }

  /// The powers of the scores are the data, and are rounded to its type.
  void check_softmax(const Expr& score, const Expr& value) const {
    expect(!varies(score, loops_.columns) && !varies(value, loops_.rows),
           "a softmax's scores must be the same for all columns, and its values for all rows");
    expect(holds(multiplier_.weights, unwidened(value).dtype()) && is_float(multiplier_.data),
           "a softmax's values must have the type of its weights");
  }

  void find_data(const Definition& definition) {
    expect(is_sum_of_products(definition), "its stage is not a sum of products");
    const std::vector<Expr>& factors = definition.value->args;
    const auto type = [&](int side) { return unwidened(factors[side]).dtype(); };
    const auto is_placed = [&](int data) {
      return !multiplier_.by_warp ||
             (!varies(factors[data], loops_.columns) && !varies(factors[1 - data], loops_.rows));
    };
    expect(is_placed(0) || is_placed(1),
           "one factor must be the same for all columns, and the other for all rows");
    for (loops_.data = 0; loops_.data < 2; ++loops_.data) {
      if (is_placed(loops_.data) && definition.value.dtype() == multiplier_.sum &&
          holds(multiplier_.data, type(loops_.data)) &&
          holds(multiplier_.weights, type(1 - loops_.data))) {
        return;
      }
    }
    const int data = is_placed(0) ? 0 : 1;
    refuse(fmt::format("that multiplies {} by {} in {}, and the stage {} by {} in {}",
                       dtype_name(multiplier_.data), dtype_name(multiplier_.weights),
                       dtype_name(multiplier_.sum), dtype_name(type(data)),
                       dtype_name(type(1 - data)), dtype_name(definition.value.dtype())));
  }

  const ScheduleState& state_;
  IterId first_;
  const Stage& stage_;
  const Multiplier& multiplier_;
  TensorizedLoops loops_;
};

}  // namespace

TensorizedLoops check_tensorized(const ScheduleState& state, IterId loop) {
  return NestChecker(state, loop).check();
}

Expr unwidened(Expr factor) {
  while (factor->kind == Kind::Cast && holds(factor.dtype(), factor->args[0].dtype()))
    factor = Expr(factor->args[0]);
  return factor;
}

}  // namespace tw
