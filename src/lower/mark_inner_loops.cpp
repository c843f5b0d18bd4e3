#include "lower/mark_inner_loops.h"

#include <algorithm>

#include "ir/facts.h"
#include "ir/simplify.h"
#include "ir/tuples.h"
#include "lower/boxes.h"

namespace tw {
namespace {

/// The operations of all the copies that unrolling may make.
constexpr std::int64_t max_operations = 100;

/// A spatial loop this short, as over the colours of a pixel, fills no vector. Lanes that lie this
/// far apart are still loaded together.
constexpr std::int64_t max_colours = 4;

class StageMarker {
 public:
  StageMarker(ScheduleState& state, const Stage& stage, std::int64_t max_step)
      : state_(state), stage_(stage), definition_(*stage.definition), max_step_(max_step) {}

  void mark() {
    const auto is_vector = [&](IterId loop) { return kind(loop) == LoopKind::Vectorized; };
    const bool has_vector = std::ranges::any_of(stage_.loops, is_vector);
    const auto may_unroll = [&](IterId loop) {
      return state_.iters[loop].reduces && is_fused(loop);
    };
    if (has_vector && is_vector(stage_.loops.back()) &&
        std::ranges::none_of(stage_.loops, may_unroll))
      return;
    const std::map<IterId, Expr> extents = full_extents(stage_);
    std::int64_t copies = max_operations / count_operations();
    std::int64_t colours = 1;
    for (int position = static_cast<int>(stage_.loops.size()) - 1; position >= 0; --position) {
      const IterId loop = stage_.loops[position];
      const std::int64_t extent =
          as_integer(simplify(extents.at(loop))).value_or(max_operations + 1);
      const bool reduces = state_.iters[loop].reduces;
      if (holds_others(loop) || extent < 1) return;
      if (extent == 1 || (is_vector(loop) && !reduces)) continue;
      // Around a vector, a loop's own cost is small unless it takes divisions.
      if (is_outside_vector(loop) && !(reduces && is_fused(loop))) return;
      const bool is_short =
          reduces ? is_constant(definition_.reduction->where, 1) : colours * extent <= max_colours;
      if (kind(loop) == LoopKind::Serial && is_short && extent <= copies)
        kind(loop) = LoopKind::Unrolled;
      if (kind(loop) != LoopKind::Unrolled) {
        if (kind(loop) == LoopKind::Serial && !has_vector && colours <= max_step_ &&
            suits_lanes(position, colours)) {
          kind(loop) = LoopKind::Vectorized;
        }
        return;
      }
      copies /= extent;
      if (!reduces) colours *= extent;
      if (colours > max_colours) return;
    }
  }

 private:
  LoopKind& kind(IterId loop) const { return state_.iters[loop].kind; }

  std::int64_t count_operations() const {
    std::int64_t count = 1;
    visit(definition_.value, [&](const Expr& node) {
      if (node->reads_memory) count += node->kind == Kind::Math || node->kind == Kind::Div ? 12 : 1;
    });
    return count;
  }

  bool is_outside_vector(IterId loop) const {
    return std::any_of(stage_.loops.begin() + state_.position(loop), stage_.loops.end(),
                       [&](IterId inner) { return kind(inner) == LoopKind::Vectorized; });
  }

  bool is_fused(IterId loop) const {
    return std::ranges::any_of(stage_.relations,
                               [&](const Relation& r) { return r.fuses && r.whole == loop; });
  }

  bool holds_others(IterId loop) const {
    return std::ranges::count(state_.stages, loop, &Stage::compute_at) > 0 ||
           std::ranges::count(state_.prefetches, loop, &PrefetchHint::within) > 0;
  }

  /// Lanes would change the order of a reduction, which only integers cannot tell.
  bool suits_lanes(int position, std::int64_t colours) const {
    const bool reduces = state_.iters[stage_.loops[position]].reduces;
    if (reduces && (!is_integer(stage_.tensor.dtype()) || position + 1 < std::ssize(stage_.loops) ||
                    is_tuple(definition_.reduction->identity))) {
      return false;
    }
    const Indices axes = all_axes(definition_);
    Shape extents;
    for (const Expr& axis : axes) extents.push_back(axis->extent);
    KnownSizes known;
    const IterationSpace space(state_, stage_, whole_box(extents), known);
    const auto stride = [&](const Tensor& tensor, const Indices& at) {
      const Expr offset = substitute(element_offset(tensor, at), axes, space.point());
      return linear_stride(simplify(offset), space.variable(position));
    };
    bool suits = reduces || is_constant(stride(stage_.tensor, definition_.axes).value_or(0),
                                        static_cast<double>(colours));
    visit(definition_.value, [&](const Expr& node) {
      if (node->kind != Kind::Load) return;
      // An index that is not linear is most often a clamped one.
      const auto step = as_integer(stride(node->tensor, node->args).value_or(1));
      suits = suits && step && std::abs(*step) <= max_step_;
    });
    return suits;
  }

  ScheduleState& state_;
  const Stage& stage_;
  const Definition& definition_;
  std::int64_t max_step_;  ///< Between the elements of two lanes.
};

}  // namespace

ScheduleState mark_inner_loops(ScheduleState state, const Target& target) {
  // Other targets would test the mask of a vector with gaps at every element.
  const std::int64_t max_step = target.has("avx512bw") ? max_colours : 1;
  bool has_steps = false;
  for (Step& step : state.trace) {
    if (step.variant)
      step.variant = std::make_shared<const ScheduleState>(mark_inner_loops(*step.variant, target));
    has_steps = has_steps || !step.variant;
  }
  if (!has_steps) return state;
  for (const TensorId id : state.order) {
    const Stage& stage = state.stages[id];
    const auto is_tensorized = [&](IterId loop) { return state.iters[loop].multiplier != nullptr; };
    if (!stage.definition->body && std::ranges::none_of(stage.loops, is_tensorized))
      StageMarker(state, stage, max_step).mark();
  }
  return state;
}

}  // namespace tw
