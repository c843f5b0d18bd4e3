#include "driver/loop_reasons.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/polynomial.h"
#include "ir/walk.h"
#include "schedule/steps.h"
#include "support/text.h"

namespace tw {
namespace {

/// Empty if all lanes share the element, or have neighbouring ones.
std::string why_scattered(const Expr& index, const Expr& lane) {
  if (!uses(index, lane)) return {};
  if (const auto stride = linear_stride(index, lane)) {
    return is_constant(*stride, 1)
               ? ""
               : fmt::format("its lanes are {} elements apart", printable(to_string(*stride)));
  }
  std::set<Kind> kinds;
  visit(index, [&](const Expr& node) {
    if (!node->args.empty() && uses(node, lane)) kinds.insert(node->kind);
  });
  if (kinds.contains(Kind::Load)) return "its index comes from data";
  if (kinds.contains(Kind::Div) || kinds.contains(Kind::Mod))
    return "its index divides the lane or takes a remainder";
  if (kinds.contains(Kind::Min) || kinds.contains(Kind::Max)) return "its index is clamped";
  return "its index is not linear in the lane";
}

/// Why the schedule refuses the step, or nothing if it takes it.
std::string refusal(const ScheduleState& state, StepKind kind, IterId loop) try {
  apply_step(state, {.kind = kind, .loops = {loop}});
  return {};
} catch (const ScheduleError& error) {
  return error.what();
}

std::string why_not_vectorized(const ScheduleState& state, IterId loop, const Stmt& lowered) {
  if (state.iters[loop].kind == LoopKind::Unrolled)
    return "`unroll` left it rolled, since its extent has no bound or is too large";
  if (state.iters[loop].kind == LoopKind::Parallel)
    return "it is parallel; split it, and vectorize the inner part";
  if (std::string why = refusal(state, StepKind::Vectorize, loop); !why.empty()) return why;
  const std::vector<ScatteredAccess> accesses = scattered_accesses(lowered);
  if (accesses.empty()) return "no step vectorizes it, and `vectorize` would take it";
  return fmt::format("no step vectorizes it, and a vector of {} would not be contiguous: {}",
                     quote(accesses[0].tensor.name()), accesses[0].why);
}

std::string why_not_parallel(const ScheduleState& state, TensorId id) {
  const Stage& stage = state.stages[id];
  const std::map<IterId, Expr> extents = full_extents(stage);
  bool reduces = false;
  for (const IterId loop : stage.loops) {
    const Iter& iter = state.iters[loop];
    if (is_constant(extents.at(loop), 1)) continue;
    if (iter.kind == LoopKind::Parallel) return "its parallel loop has one iteration here";
    if (refusal(state, StepKind::Parallel, loop).empty())
      return "no step makes it parallel, and `parallel` would take " + loop_name(state, loop);
    reduces = reduces || iter.reduces;
  }
  if (reduces) return "only a reduction is left to divide, which takes `rfactor`";
  return stage.definition->body ? "its builder has no independent axis to divide"
                                : "none of its loops is free for `parallel`";
}

/// Stages and loops may share a name, and those of different variants do. A reason is given only if
/// it holds for all.
std::string only(const std::set<std::string>& reasons, const std::string& otherwise) {
  return reasons.size() == 1 ? *reasons.begin() : otherwise;
}

}  // namespace

std::vector<Tensor> results_of(const Stmt& stmt) {
  std::vector<Tensor> stored;
  visit(stmt, [&](const Stmt& inner) {
    if (inner->kind == StmtKind::Store) stored.push_back(inner->tensor);
  });
  std::vector<Tensor> results;
  for (const Tensor& tensor : stored | std::views::reverse) {
    if (!is_among(tensor, results)) results.push_back(tensor);
  }
  return results;
}

std::vector<ScatteredAccess> scattered_accesses(const Stmt& loop) {
  std::vector<ScatteredAccess> found;
  const auto note = [&](const Tensor& tensor, bool is_store, const Expr& index) {
    const auto is_alike = [&](const ScatteredAccess& other) {
      return same(other.tensor, tensor) && other.is_store == is_store;
    };
    if (std::ranges::any_of(found, is_alike)) return;
    if (std::string why = why_scattered(index, loop->variable); !why.empty())
      found.push_back({tensor, is_store, std::move(why)});
  };
  visit_distinct(loop, [&](const Expr& node) {
    if (node->kind == Kind::Load) note(node->tensor, false, node->args[0]);
  });
  visit(loop, [&](const Stmt& stmt) {
    if (stmt->kind == StmtKind::Store) note(stmt->tensor, true, stmt->indices[0]);
  });
  return found;
}

void LoopReasons::add(const ScheduleState& state) {
  states_.push_back(&state);
  for (const Step& step : state.trace) {
    if (step.variant) add(*step.variant);
  }
}

/// A stage that is computed inside another is stored in a new tensor of its name, and what lowering
/// adds for a stage has that name and a suffix.
std::vector<LoopReasons::Place> LoopReasons::stages_of(const Tensor& tensor) const {
  std::vector<Place> places;
  for (const ScheduleState* state : states_) {
    const TensorId id = state->find(tensor);
    if (id != none && state->stages[id].definition) places.push_back({state, id});
  }
  for (std::string_view name = tensor.name(); places.empty();
       name = name.substr(0, name.rfind('_'))) {
    for (const ScheduleState* state : states_) {
      for (const TensorId id : state->order) {
        const Stage& stage = state->stages[id];
        if (stage.tensor.name() == name && (stage.compute_at != none || name != tensor.name()))
          places.push_back({state, id});
      }
    }
    if (name.find('_') == std::string_view::npos) break;
  }
  return places;
}

std::string LoopReasons::owner(const Tensor& tensor) const {
  const std::vector<Place> places = stages_of(tensor);
  return places.empty() ? tensor.name() : places[0].state->stages[places[0].id].tensor.name();
}

/// A loop's own stage comes after those that are computed in it. Of a stage's loops that share a
/// name, it is taken for the innermost.
std::vector<LoopReasons::Place> LoopReasons::origins(const Stmt& loop) const {
  std::vector<Place> places;
  for (const Tensor& result : results_of(loop)) {
    for (const auto& [state, stage] : stages_of(result)) {
      for (const IterId id : state->stages[stage].loops | std::views::reverse) {
        const Iter& iter = state->iters[id];
        const bool kinds_agree =
            iter.kind != LoopKind::Vectorized || loop->loop == LoopKind::Vectorized;
        if (iter.name != loop->variable->name || !kinds_agree) continue;
        places.push_back({state, id});
        break;
      }
    }
    if (!places.empty()) break;
  }
  return places;
}

std::string LoopReasons::name(const Stmt& loop) const {
  const bool counts = loop->kind == StmtKind::For;
  if (const auto places = counts ? origins(loop) : std::vector<Place>{}; !places.empty())
    return loop_name(*places[0].state, places[0].id);
  const std::vector<Tensor> results = results_of(loop);
  return quote((results.empty() ? "" : owner(results[0]) + ".") +
               (counts ? loop->variable->name : "while"));
}

std::string LoopReasons::why_scalar(const Stmt& loop) const {
  if (loop->kind == StmtKind::While) return "it runs until its condition fails";
  if (loop->loop == LoopKind::Independent)
    return "it is independent, but does more than store, or data decide its extent";
  std::set<std::string> reasons;
  for (const auto& [state, id] : origins(loop))
    reasons.insert(why_not_vectorized(*state, id, loop));
  bool is_builders = false;
  for (const ScheduleState* state : states_) {
    for (const TensorId id : state->order) {
      if (const Stmt& body = state->stages[id].definition->body) {
        visit(body, [&](const Stmt& stmt) {
          is_builders =
              is_builders || (stmt->kind == StmtKind::For && same(stmt->variable, loop->variable));
        });
      }
    }
  }
  return is_builders ? "it is a builder's loop, whose iterations run in order"
                     : only(reasons, "no step vectorizes it");
}

std::string LoopReasons::why_serial(const Tensor& result) const {
  std::set<std::string> reasons;
  for (const auto& [state, id] : stages_of(result)) reasons.insert(why_not_parallel(*state, id));
  return only(reasons, "none of its loops is parallel");
}

}  // namespace tw
