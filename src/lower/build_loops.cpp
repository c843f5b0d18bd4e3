#include <algorithm>
#include <bit>
#include <ranges>

#include "ir/facts.h"
#include "ir/scalar.h"
#include "ir/simplifier.h"
#include "ir/simplify.h"
#include "ir/tuples.h"
#include "lower/blocked_sum.h"
#include "lower/boxes.h"
#include "lower/instructions.h"
#include "lower/lower.h"
#include "lower/prefetch_block.h"
#include "lower/share_memory.h"
#include "lower/specialize.h"
#include "lower/storage.h"
#include "schedule/tensorize.h"
#include "target/multipliers.h"
#include "te/long_sums.h"
#include "te/running_softmax.h"

namespace tw {
namespace {

/// A vectorized loop that may pass `max_lanes` runs in pieces of this many.
constexpr std::int64_t strip_lanes = 32;

/// One stage while its loops are being built.
struct Nest {
  TensorId id;
  const Stage& stage;
  IterationSpace iteration;
  Definition definition;    ///< In terms of the loop variables.
  int first_reduction = 0;  ///< Positions; the number of loops if there is none.
  int first_of_lane_fold = 0;
  int first_tensorized = none;
  std::multimap<int, Expr> spatial_guards, reduction_guards;
  Tensor lanes;  ///< The partial results of a vectorized reduction.
  Expr lane;     ///< For the loops that start and fold them.
  Expr is_long_sum = false;
  std::optional<BlockedSum> element_sum, lane_sum;

  int count() const { return static_cast<int>(stage.loops.size()); }
};

void add_conjuncts(const Expr& condition, std::vector<Expr>& conjuncts) {
  if (condition->kind == Kind::And) {
    for (const Expr& part : condition->args) add_conjuncts(part, conjuncts);
  } else if (!is_constant(condition, 1)) {
    conjuncts.push_back(condition);
  }
}

class LoopBuilder {
 public:
  LoopBuilder(const ScheduleState& state, Instructions& instructions, KnownSizes known)
      : state_(state), instructions_(instructions), boxes_(state), known_sizes_(std::move(known)) {}

  Stmt build() {
    std::map<TensorId, Box> boxes;
    for (const TensorId id : state_.order) {
      Shape extents;
      for (const Expr& axis : boxes_.definition(id).axes) extents.push_back(axis->extent);
      boxes[id] = whole_box(extents);
    }
    return with_stages(none, boxes, [] { return block(); });
  }

 private:
  using Body = std::function<Stmt()>;

  /// The stages that are computed at a loop and then `rest`, within what is stored there.
  Stmt with_stages(IterId loop, const std::map<TensorId, Box>& boxes, const Body& rest) {
    std::vector<TensorId> residents;
    std::vector<Stmt> statements;
    for (const TensorId id : state_.order) {
      const Stage& stage = state_.stages[id];
      if (stage.store_at.value_or(stage.compute_at) == loop) {
        residents.push_back(id);
        homes_[id] = {boxes.at(id), open_loops_.size()};
      }
      if (stage.compute_at == loop) statements.push_back(compute(id, boxes.at(id)));
    }
    statements.push_back(rest());
    Stmt result = block(statements);
    for (const TensorId id : residents | std::views::reverse) result = with_memory(id, result);
    return result;
  }

  Stmt compute(TensorId id, const Box& box) {
    const Stage& stage = state_.stages[id];
    if (stage.compute_at == none) return build_stage(id, box);
    const auto& [kept, depth] = homes_.at(id);
    Indices between;
    for (const OpenLoop& loop : open_loops_ | std::views::drop(depth)) {
      between.push_back(loop.variable);
    }
    const Storage& storage =
        storage_.try_emplace(stage.tensor->id, stage.tensor, kept, box, between, facts_)
            .first->second;
    return storage.compute([&](const Box& part) { return build_stage(id, part); });
  }

  Stmt with_memory(TensorId id, Stmt body) const {
    const Tensor& tensor = state_.stages[id].tensor;
    if (const auto found = storage_.find(tensor->id); found != storage_.end()) {
      return found->second.around(body);
    }
    const Definition& definition = boxes_.definition(id);
    for (const Tensor& result : definition.body ? definition.outputs : std::vector{tensor}) {
      const auto is_it = [&](const Tensor& output) { return same(output, result); };
      if (std::ranges::none_of(state_.outputs, is_it)) body = allocate(result, body);
    }
    return body;
  }

  /// A load, redirected to where its tensor is stored.
  Expr stored(const Expr& load) const {
    const auto found = storage_.find(load->tensor->id);
    return found == storage_.end() ? load : found->second.redirect(load);
  }

  Expr with_storage(const Expr& expr) const {
    return transform(
        expr, [&](const Expr& node) { return node->kind == Kind::Load ? stored(node) : node; });
  }

  Stmt build_stage(TensorId id, const Box& box) {
    const Stage& stage = state_.stages[id];
    const Definition& definition = boxes_.definition(id);
    Nest nest{id, stage, {state_, stage, boxes_.with_reduction(id, box), known_sizes_}};
    const Indices axes = all_axes(definition);
    nest.definition = map_exprs(definition, [&](const Expr& expr) {
      return substitute(expr, axes, nest.iteration.point());
    });
    for (const IterId loop : stage.loops) {
      const Multiplier* multiplier = state_.iters[loop].multiplier;
      if (multiplier != nullptr && instructions_.takes(*multiplier))
        nest.first_tensorized = state_.position(loop);
    }
    while (nest.first_reduction < nest.count() && !reduces_at(nest, nest.first_reduction) &&
           nest.first_reduction != nest.first_tensorized) {
      ++nest.first_reduction;
    }
    nest.first_of_lane_fold = nest.count();
    const LoopKind last =
        nest.count() > 0 ? state_.iters[stage.loops.back()].kind : LoopKind::Serial;
    if (last == LoopKind::Vectorized || is_thread(last)) {
      while (nest.first_of_lane_fold > 0 && reduces_at(nest, nest.first_of_lane_fold - 1))
        --nest.first_of_lane_fold;
    }
    place_guards(nest, false, nest.definition.where, none);
    if (definition.reduction) {
      place_guards(nest, true, nest.definition.reduction->where, nest.first_reduction);
      if (nest.first_tensorized == none) nest.is_long_sum = te::is_long_sum(*definition.reduction);
    }
    return guarded(nest.spatial_guards, none, loops_from(nest, 0));
  }

  /// Whether `expr` reads a stage that is computed in the loops of `host`.
  bool reads_tenant(TensorId host, const Expr& expr) const {
    return std::ranges::any_of(free_names(evaluate(expr)).tensors, [&](const Tensor& tensor) {
      return std::ranges::any_of(state_.loops_around(state_.find(tensor)),
                                 [&](IterId loop) { return state_.iters[loop].stage == host; });
    });
  }

  /// A condition on the tile that an index lies in does not depend on the loops within a tile.
  Expr by_outer_loops(const Nest& nest, const Expr& condition) const {
    bool divides = false;
    visit(condition, [&](const Expr& node) { divides = divides || node->kind == Kind::Div; });
    if (!divides) return condition;
    Facts facts = facts_;
    for (int position = 0; position < nest.count(); ++position) {
      const Expr& extent = nest.iteration.extent(position);
      const auto most = facts.upper_bound(extent);
      facts.enter_loop(nest.iteration.variable(position), most ? Expr(*most) : extent);
    }
    const Expr simpler = Simplifier(std::move(facts))(condition);
    return nest.iteration.position_of(simpler) < nest.iteration.position_of(condition) ? simpler
                                                                                       : condition;
  }

  /// Each goes just inside the last loop that it depends on, and not outside `outermost`.
  void place_guards(Nest& nest, bool reduces, const Expr& where, int outermost) const {
    std::vector<Expr> conditions = nest.iteration.guards(reduces);
    add_conjuncts(where, conditions);
    for (const Expr& given : conditions) {
      const Expr condition = by_outer_loops(nest, given);
      const int position = condition->reads_memory && reads_tenant(nest.id, condition)
                               ? nest.count()
                               : std::max(outermost, nest.iteration.position_of(condition));
      (reduces ? nest.reduction_guards : nest.spatial_guards).emplace(position, condition);
    }
  }

  Stmt guarded(const std::multimap<int, Expr>& guards, int position, Stmt body) const {
    for (const auto& [place, condition] : guards | std::views::reverse) {
      if (place == position) body = if_then(with_storage(condition), body);
    }
    return body;
  }

  Expr element(const Nest& nest) const {
    const Indices& point = nest.iteration.point();
    return stored(
        nest.stage.tensor(Indices(point.begin(), point.begin() + nest.stage.tensor.rank())));
  }

  static Stmt assign(const Expr& element, const Expr& value) {
    return store(element->tensor, element->args, value);
  }

  static Stmt fold(const Reduction& reduction, const Expr& total, const Expr& value) {
    return assign(
        total, substitute(reduction.combine, {{reduction.left, total}, {reduction.right, value}}));
  }

  Stmt innermost(const Nest& nest) const {
    const Definition& definition = nest.definition;
    if (definition.body) {
      return map_exprs(definition.body, [&](const Expr& expr) { return with_storage(expr); });
    }
    const Expr value = with_storage(definition.value);
    if (!definition.reduction) return assign(element(nest), value);
    const Expr total =
        nest.lanes.defined()
            ? nest.lanes(nest.iteration.variable(nest.count() - 1) % nest.lanes.shape()[0])
            : element(nest);
    return guarded(nest.reduction_guards, nest.count(), fold(*definition.reduction, total, value));
  }

  /// The loops from `position` inward.
  Stmt loops_from(Nest& nest, int position) {
    // The lanes of a vectorized loop would share what is allocated inside it.
    const bool is_home =
        position == nest.first_reduction || kind_at(nest, position) == LoopKind::Vectorized;
    if (!is_home || nest.element_sum || nest.first_reduction == nest.first_of_lane_fold ||
        is_constant(nest.is_long_sum, 0)) {
      return started_loops(nest, position);
    }
    const Box box = nest.iteration.box_inside(position - 1);
    const Indices& point = nest.iteration.point();
    nest.element_sum.emplace(nest.is_long_sum, element(nest), [&](std::string name, DType type) {
      const Tensor all = make_tensor(std::move(name), type, nest.stage.tensor.shape());
      return Storage(all, box, box, {}, facts_)
          .redirect(all(Indices(point.begin(), point.begin() + all.rank())));
    });
    const Stmt loops = started_loops(nest, position);
    return nest.element_sum->around(loops);
  }

  /// The same, with the start of a reduction where it belongs.
  Stmt started_loops(Nest& nest, int position) {
    const Stmt loops = position == nest.count()
                           ? guarded(nest.spatial_guards, position, innermost(nest))
                       : position == nest.first_tensorized   ? tensorized(nest)
                       : position == nest.first_of_lane_fold ? lane_fold(nest, position)
                                                             : main_loop(nest, position);
    if (!nest.definition.reduction || position != nest.first_reduction) return loops;
    const BlockedSum::ForEach for_each = each_element(nest, position);
    return block(
        {for_each(assign(element(nest), with_storage(nest.definition.reduction->identity))),
         nest.element_sum ? nest.element_sum->complete(loops, for_each) : loops});
  }

  LoopKind kind_at(const Nest& nest, int position) const {
    return position < nest.count() ? state_.iters[nest.stage.loops[position]].kind
                                   : LoopKind::Serial;
  }

  bool reduces_at(const Nest& nest, int position) const {
    return state_.iters[nest.stage.loops[position]].reduces;
  }

  /// Puts a statement into the spatial loops from `position` inward.
  BlockedSum::ForEach each_element(const Nest& nest, int position) {
    return [this, &nest, position](const Stmt& stmt) {
      if (position == nest.count()) return stmt;
      if (position == nest.first_tensorized) return instructions_.for_each(matrix(nest), stmt);
      const auto inner = [&] { return each_element(nest, position + 1)(stmt); };
      return reduces_at(nest, position) ? inner() : make_loop(nest, position, inner);
    };
  }

  std::vector<Expr> tensorized_guards(const Nest& nest,
                                      const std::multimap<int, Expr>& guards) const {
    std::vector<Expr> inside;
    for (const auto& [place, condition] : guards) {
      if (place >= nest.first_tensorized) inside.push_back(with_storage(condition));
    }
    return inside;
  }

  MatrixNest matrix(const Nest& nest) const {
    const IterId first = nest.stage.loops[nest.first_tensorized];
    const TensorizedLoops loops = check_tensorized(state_, first);
    const auto axis = [&](IterId loop) -> MatrixNest::Axis {
      if (loop == none) return {size_variable("once"), 1};
      const int position = state_.position(loop);
      return {nest.iteration.variable(position), nest.iteration.extent(position)};
    };
    return {*state_.iters[first].multiplier,
            axis(loops.rows),
            axis(loops.columns),
            axis(loops.depth),
            tensorized_guards(nest, nest.spatial_guards),
            facts_};
  }

  Stmt tensorized(const Nest& nest) const {
    const MatrixNest loops = matrix(nest);
    if (!nest.definition.reduction) {
      const Expr value = with_storage(nest.definition.value);
      return instructions_.for_each(loops, assign(element(nest), value));
    }
    const std::vector<Expr> guards = tensorized_guards(nest, nest.reduction_guards);
    // The factors are taken from the stage as it was checked, since a product may simplify to none.
    const Definition& given = *nest.stage.definition;
    const int data = check_tensorized(state_, nest.stage.loops[nest.first_tensorized]).data;
    const auto softmax = te::softmax_term(given);
    const std::vector<Expr> factors = softmax.value_or(given.value->args);
    const auto factor = [&](int side, DType type) {
      const Expr narrow = cast(type, unwidened(factors[side]));
      return with_storage(substitute(simplify(narrow), all_axes(given), nest.iteration.point()));
    };
    MatrixTerm term{element(nest), factor(data, softmax ? DType::Float32 : loops.multiplier.data),
                    factor(1 - data, loops.multiplier.weights), guards};
    for (const auto& [id, storage] : storage_) term.copies.push_back(storage.tensor());
    return instructions_.multiply(loops, term);
  }

  /// The arrays of the formulas at `loop` that read nothing else that is computed in it.
  std::vector<Tensor> copies_at(IterId loop) const {
    const auto is_inside = [&](const Tensor& tensor) {
      return std::ranges::count(state_.loops_around(state_.find(tensor)), loop) > 0;
    };
    std::vector<Tensor> copies;
    for (const Stage& stage : state_.stages) {
      if (stage.compute_at == loop && !stage.definition->reduction &&
          std::ranges::none_of(stage.reads, is_inside)) {
        copies.push_back(storage_.at(stage.tensor->id).tensor());
      }
    }
    return copies;
  }

  BlockedSum::ForEach each_lane(const Nest& nest) const {
    return [this, &nest](const Stmt& stmt) {
      return for_loop(nest.lane, nest.lanes.shape()[0], stmt, kind_at(nest, nest.count() - 1));
    };
  }

  Stmt in_blocks(Nest& nest, int position, const Stmt& loop) {
    const bool by_lanes = position >= nest.first_of_lane_fold;
    std::optional<BlockedSum>& sum = by_lanes ? nest.lane_sum : nest.element_sum;
    if (!sum || !reduces_at(nest, position)) return loop;
    Expr earlier;
    for (int outer = by_lanes ? nest.first_of_lane_fold : 0; outer < position; ++outer) {
      if (!reduces_at(nest, outer)) continue;
      const Expr& variable = nest.iteration.variable(outer);
      earlier = earlier.defined() ? earlier * nest.iteration.extent(outer) + variable : variable;
    }
    return sum->divide(loop, earlier, facts_,
                       by_lanes ? each_lane(nest) : each_element(nest, position));
  }

  Stmt main_loop(Nest& nest, int position) {
    const IterId loop = nest.stage.loops[position];
    const Stmt whole = make_loop(nest, position, [&] {
      const bool has_tenants =
          std::ranges::any_of(
              state_.stages,
              [&](const Stage& s) { return s.compute_at == loop || s.store_at == loop; }) ||
          std::ranges::any_of(state_.prefetches,
                              [&](const PrefetchHint& h) { return h.ahead == loop; });
      std::map<TensorId, Box> boxes;
      if (has_tenants) boxes = boxes_.inside(loop, nest.iteration.box_inside(position));
      const Stmt hints = prefetches(loop, boxes);
      const Stmt body = with_stages(loop, boxes, [&] { return loops_from(nest, position + 1); });
      return guarded(nest.reduction_guards, position, block({hints, body}));
    });
    const Stmt loops = in_blocks(nest, position, whole);
    const int buffers = state_.iters[loop].buffers;
    return buffers > 1 ? instructions_.pipeline(loops, copies_at(loop), buffers) : loops;
  }

  Stmt prefetches(IterId loop, const std::map<TensorId, Box>& boxes) {
    std::vector<Stmt> statements;
    for (const PrefetchHint& hint : state_.prefetches) {
      if (hint.ahead == loop) {
        // The box of an output goes on with the axes of its reduction.
        Box box = boxes.at(hint.tensor);
        box.resize(state_.stages[hint.tensor].tensor.rank());
        blocks_[&hint] = {fresh_part(box, open_loops_), open_loops_.size()};
      }
      if (hint.within != loop) continue;
      const auto& [box, depth] = blocks_.at(&hint);
      statements.push_back(
          prefetch_block(state_.stages[hint.tensor].tensor, box, open_loops_, depth, known_sizes_));
    }
    return block(statements);
  }

  /// Reduces into one partial result a lane, and then folds the lanes by halves.
  Stmt lane_fold(Nest& nest, int position) {
    const Reduction& reduction = *nest.definition.reduction;
    const auto most = facts_.upper_bound(nest.iteration.extent(nest.count() - 1));
    const LoopKind kind = state_.iters[nest.stage.loops.back()].kind;
    const std::int64_t width = most && (most <= max_lanes || is_thread(kind))
                                   ? std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(*most, 1))
                                   : strip_lanes;
    nest.lanes =
        make_tensor(nest.stage.tensor.name() + "_lanes", nest.stage.tensor.dtype(), {width});
    const Expr& lane = nest.lane = size_variable("lane");
    if (!is_constant(nest.is_long_sum, 0)) {
      nest.lane_sum.emplace(nest.is_long_sum, nest.lanes(lane), [&](std::string name, DType type) {
        return make_tensor(std::move(name), type, {width})(lane);
      });
    }
    Stmt loops = main_loop(nest, position);
    if (const auto& sum = nest.lane_sum) loops = sum->around(sum->complete(loops, each_lane(nest)));
    std::vector<Stmt> statements{
        each_lane(nest)(assign(nest.lanes(lane), with_storage(reduction.identity))), loops};
    const auto combine = [&](const Expr& a, const Expr& b) {
      return substitute(reduction.combine, {{reduction.left, a}, {reduction.right, b}});
    };
    if (const Stmt folded = kind == LoopKind::ThreadX
                                ? instructions_.fold_threads(nest.lanes, element(nest), combine)
                                : nullptr) {
      return allocate(nest.lanes, block({block(statements), folded}));
    }
    for (std::int64_t half = width / 2; half > 0; half /= 2) {
      statements.push_back(
          for_loop(lane, half, fold(reduction, nest.lanes(lane), nest.lanes(lane + half)), kind));
    }
    statements.push_back(fold(reduction, element(nest), nest.lanes(0)));
    return allocate(nest.lanes, block(statements));
  }

  Stmt make_loop(const Nest& nest, int position, const Body& inner) {
    const Iter& iter = state_.iters[nest.stage.loops[position]];
    const Expr& variable = nest.iteration.variable(position);
    const Expr& extent = nest.iteration.extent(position);
    const bool stays_serial = iter.kind == LoopKind::Parallel && in_parallel_;
    const bool too_wide = iter.kind == LoopKind::Vectorized &&
                          facts_.upper_bound(extent).value_or(max_lanes + 1) > max_lanes;

    const Facts outside = facts_;
    const bool was_parallel =
        std::exchange(in_parallel_, in_parallel_ || iter.kind == LoopKind::Parallel);
    facts_.enter_loop(variable, extent);
    open_loops_.push_back({variable, extent});
    Stmt body = guarded(nest.spatial_guards, position, inner());
    open_loops_.pop_back();
    in_parallel_ = was_parallel;
    facts_ = outside;

    for (const PieceSize& size : nest.iteration.sizes()) {
      if (size.position == position) body = specialize(size, body);
    }
    if (!too_wide)
      return for_loop(variable, extent, body, stays_serial ? LoopKind::Serial : iter.kind);
    const Expr strip = size_variable(iter.name + "o");
    const Expr lane = size_variable(iter.name + "i");
    body = substitute(if_then(variable < extent, body), {{variable, strip * strip_lanes + lane}});
    return for_loop(strip, ceil_div(extent, strip_lanes),
                    for_loop(lane, strip_lanes, body, iter.kind));
  }

  const ScheduleState& state_;
  Instructions& instructions_;
  Boxes boxes_;
  std::map<std::uint64_t, Storage> storage_;

  // Each is a box, and how many loops were open where it was found.
  std::map<TensorId, std::pair<Box, std::size_t>> homes_;
  std::map<const PrefetchHint*, std::pair<Box, std::size_t>> blocks_;

  KnownSizes known_sizes_;

  // Of the point where the next statement goes.
  Facts facts_;
  std::vector<OpenLoop> open_loops_;
  bool in_parallel_ = false;
};

/// Settles each choice that `given` decides, and drops the stages that are then not read. So the
/// variants of a kernel may each have stages of their own. `tested` has the conditions themselves,
/// of which a simplifier learns nothing where they bound a product of sizes.
ScheduleState narrowed(ScheduleState state, Simplifier given, const ExprMap<Expr>& tested) {
  const auto settle = [&](const Expr& node) {
    if (node->kind != Kind::Select || node->args[0]->reads_memory) return node;
    const auto holds = as_integer(given(substitute(simplify(node->args[0]), tested)));
    return holds ? node->args[*holds != 0 ? 1 : 2] : node;
  };
  for (const TensorId id : std::vector(state.order.rbegin(), state.order.rend())) {
    if (state.is_output(id)) {
      // A product that is tensorized must stay one.
      const Stage& stage = state.stages[id];
      const auto is_tensorized = [&](IterId loop) {
        return state.iters[loop].multiplier != nullptr;
      };
      if (stage.definition->reduction && std::ranges::any_of(stage.loops, is_tensorized)) continue;
      state.redefine(id, map_exprs(*state.stages[id].definition,
                                   [&](const Expr& expr) { return transform(expr, settle); }));
    } else if (state.stages[id].compute_at == none && state.consumers(id).empty() &&
               std::ranges::none_of(state.stages, [&](const Stage& other) {
                 return other.compute_at != none && state.iters[other.compute_at].stage == id;
               })) {
      state.stages[id] = {state.stages[id].tensor};
      std::erase(state.order, id);
    }
  }
  return state;
}

/// Where a size is below a number, splitting it by the most that it can be leaves one piece.
KnownSizes single_pieces(const ExprMap<Expr>& tested) {
  KnownSizes known;
  for (const auto& [condition, holds] : tested) {
    if (condition->kind != Kind::Lt || !is_constant(holds, 1) || as_integer(condition->args[1]) < 3)
      continue;
    known[simplify(ceil_div(condition->args[0], condition->args[1] - 1))] = {1};
  }
  return known;
}

Stmt with_variants(const ScheduleState& state, Instructions& instructions,
                   std::optional<Simplifier> given = {}, ExprMap<Expr> tested = {}) {
  std::vector<std::pair<Expr, Stmt>> variants;
  for (const Step& step : state.trace) {
    if (!step.variant) continue;
    const Simplifier so_far = given.value_or(Simplifier());
    const Expr condition = simplify(step.factor);
    ExprMap<Expr> inside = tested;
    inside.emplace(condition, true);
    variants.emplace_back(step.factor, with_variants(*step.variant, instructions,
                                                     so_far.assuming(condition), inside));
    tested.emplace(condition, false);
    given = so_far.assuming(condition, false);
  }
  const ScheduleState own = given ? narrowed(state, *given, tested) : state;
  Stmt body = LoopBuilder(own, instructions, single_pieces(tested)).build();
  for (const auto& [condition, variant] : variants | std::views::reverse)
    body = if_then(condition, variant, body);
  return body;
}

}  // namespace

Function build_loops(const ScheduleState& state) {
  Instructions of_cpu;
  return build_loops(state, of_cpu);
}

Function build_loops(const ScheduleState& state, Instructions& instructions) {
  const Stmt loops = split_tuples(share_memory(with_variants(state, instructions), state));
  Function function{"kernel", state.inputs, symbols_of(state), simplify(loops)};
  function.tensors.insert(function.tensors.end(), state.outputs.begin(), state.outputs.end());
  return function;
}

}  // namespace tw
