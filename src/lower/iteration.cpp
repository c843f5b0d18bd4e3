#include "lower/iteration.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/scalar.h"
#include "ir/simplify.h"

namespace tw {
namespace {

/// A split of a symbolic extent gets a case for every size up to this.
constexpr std::int64_t max_cases = 16;

/// The sizes of the first and of the last piece of a constant extent.
std::pair<std::int64_t, std::int64_t> end_sizes(std::int64_t extent, std::int64_t factor,
                                                Tail tail) {
  const std::int64_t pieces = ceil_div(extent, factor);
  if (tail == Tail::Balance) return {ceil_div(extent, pieces), floor_div(extent, pieces)};
  return {std::min(extent, factor), extent - (pieces - 1) * factor};
}

/// Every size of a piece, largest first; empty if they cannot be listed.
std::vector<std::int64_t> list_sizes(const Expr& extent, const Relation& split,
                                     const KnownSizes& known) {
  const auto factor = as_integer(split.factor);
  if (!factor) return {};
  std::vector<std::int64_t> extents;
  if (const auto constant = as_integer(extent)) extents = {*constant};
  if (const auto found = known.find(extent); found != known.end()) extents = found->second;
  std::set<std::int64_t, std::greater<>> sizes;
  for (const std::int64_t whole : extents) {
    const auto [first, last] = end_sizes(whole, *factor, split.tail);
    sizes.insert({first, last});
  }
  if (extents.empty() && *factor <= max_cases) {
    for (std::int64_t size = 1; size <= *factor; ++size) sizes.insert(size);
  }
  return {sizes.begin(), sizes.end()};
}

/// An interval of an iterator, and whether it is known to be all of it.
struct Span {
  Interval interval;
  bool whole = false;
};

}  // namespace

IterationSpace::IterationSpace(const ScheduleState& state, const Stage& stage, Box box,
                               KnownSizes& known)
    : state_(state), stage_(stage), relations_(stage.relations), box_(std::move(box)) {
  for (std::size_t axis = 0; axis < box_.size(); ++axis) {
    extents_[stage.roots[axis]] = simplify(box_[axis].max - box_[axis].min + 1);
  }
  for (Relation& relation : relations_) {
    if (!relation.fuses) relation.factor = split_factor(relation, extents_[relation.whole]);
    find_extents(relation, known);
  }
  for (const IterId loop : stage.loops) values_[loop] = size_variable(state.iters[loop].name);
  for (const Relation& relation : relations_ | std::views::reverse) find_values(relation, known);
  for (std::size_t axis = 0; axis < box_.size(); ++axis) {
    point_.push_back(box_[axis].min + values_[stage.roots[axis]]);
  }
}

/// The positions of the loops that an iterator has become part of.
std::vector<int> IterationSpace::positions_below(IterId iter) const {
  std::set<IterId> below{iter};
  for (const Relation& relation : relations_) {
    if (relation.fuses && (below.contains(relation.outer) || below.contains(relation.inner))) {
      below.insert(relation.whole);
    } else if (!relation.fuses && below.contains(relation.whole)) {
      below.insert({relation.outer, relation.inner});
    }
  }
  std::vector<int> positions;
  for (int position = 0; position < std::ssize(stage_.loops); ++position) {
    if (below.contains(stage_.loops[position])) positions.push_back(position);
  }
  return positions;
}

/// Whether the piece is chosen before the loops over it start, and for all lanes alike. Otherwise
/// those loops run over the largest piece, under a guard.
bool IterationSpace::nests(const Relation& split) const {
  const std::vector<int> outer = positions_below(split.outer);
  const auto is_vector = [&](int position) {
    return state_.iters[stage_.loops[position]].kind == LoopKind::Vectorized;
  };
  return outer.back() < positions_below(split.inner).front() &&
         std::ranges::none_of(outer, is_vector);
}

Expr IterationSpace::piece_start(const Relation& split, const Expr& piece) const {
  if (split.tail == Tail::Peel) return piece * split.factor;
  // The formula below would give the pieces of an empty loop another size than their loops have.
  if (!uneven_.contains(split.inner)) return piece * extents_.at(split.inner);
  const Expr& whole = extents_.at(split.whole);
  const Expr& pieces = extents_.at(split.outer);
  return piece * (whole / pieces) + min(piece, whole % pieces);
}

Expr IterationSpace::piece_size(const Relation& split, const Expr& piece) const {
  const Expr& whole = extents_.at(split.whole);
  const Expr& pieces = extents_.at(split.outer);
  if (split.tail == Tail::Peel) return min(whole - piece * split.factor, split.factor);
  return whole / pieces + select(piece < whole % pieces, 1, 0);
}

void IterationSpace::find_extents(const Relation& relation, KnownSizes& known) {
  if (relation.fuses) {
    extents_[relation.whole] =
        simplify(max(extents_[relation.outer], 0) * extents_[relation.inner]);
    return;
  }
  const Expr whole = extents_[relation.whole];
  extents_[relation.outer] = simplify(ceil_div(whole, relation.factor));
  const std::vector<std::int64_t> sizes = list_sizes(whole, relation, known);
  const Expr largest = sizes.empty() ? relation.factor : integer(DType::Int64, sizes[0]);
  extents_[relation.inner] = largest;
  if (sizes.size() == 1 || can_prove(whole % relation.factor == 0)) return;
  uneven_.insert(relation.inner);
  if (!nests(relation)) return;
  extents_[relation.inner] = axis_variable("size", largest + 1);
  if (!sizes.empty()) known[extents_[relation.inner]] = sizes;
}

void IterationSpace::find_values(const Relation& relation, const KnownSizes& known) {
  if (relation.fuses) {
    values_[relation.outer] = values_[relation.whole] / extents_[relation.inner];
    values_[relation.inner] = values_[relation.whole] % extents_[relation.inner];
    return;
  }
  const Expr piece = values_[relation.outer];
  values_[relation.whole] = piece_start(relation, piece) + values_[relation.inner];
  if (!uneven_.contains(relation.inner)) return;
  const bool reduces = state_.iters[relation.whole].reduces;
  const Expr size = piece_size(relation, piece);
  if (nests(relation)) {
    sizes_.push_back({extents_[relation.inner], size, positions_below(relation.outer).back(),
                      reduces, cases(relation, known)});
  } else {
    guards_[reduces ? 1 : 0].push_back(values_[relation.inner] < size);
  }
}

/// Conditions are on the piece's number where they can be, since that bounds the indices inside.
std::vector<PieceSize::Case> IterationSpace::cases(const Relation& split,
                                                   const KnownSizes& known) const {
  const Expr& whole = extents_.at(split.whole);
  const Expr& piece = values_.at(split.outer);
  const Expr is_full = (piece + 1) * split.factor <= whole;
  const bool peels = split.tail == Tail::Peel;
  const auto found = known.find(extents_.at(split.inner));
  if (found == known.end()) {
    const auto factor = as_integer(split.factor);
    if (!factor) return {};
    return {{peels ? is_full : piece_size(split, piece) == *factor, *factor}};
  }
  std::vector<PieceSize::Case> result;
  for (const std::int64_t size : found->second) {
    Expr condition = piece_size(split, piece) == size;
    if (peels && is_constant(split.factor, size)) condition = is_full;
    if (!peels && as_integer(whole)) condition = piece < whole % extents_.at(split.outer);
    result.push_back({condition, size});
  }
  result.back().condition = true;
  return result;
}

int IterationSpace::position_of(const Expr& expr) const {
  int deepest = none;
  visit(expr, [&](const Expr& node) {
    if (node->kind != Kind::Var) return;
    for (int position = deepest + 1; position < std::ssize(stage_.loops); ++position) {
      if (same(node, variable(position))) deepest = position;
    }
    for (const PieceSize& size : sizes_) {
      if (same(node, size.variable)) deepest = std::max(deepest, size.position);
    }
  });
  return deepest;
}

Box IterationSpace::box_inside(int position) const {
  std::map<IterId, Span> spans;
  const auto all_of = [&](IterId iter) { return Span{{0, extents_.at(iter) - 1}, true}; };
  for (int at = 0; at < std::ssize(stage_.loops); ++at) {
    const IterId loop = stage_.loops[at];
    spans[loop] = at <= position ? Span{{variable(at), variable(at)}} : all_of(loop);
  }
  for (const Relation& relation : relations_ | std::views::reverse) {
    if (relation.fuses) {
      const Span whole = spans[relation.whole];
      const Expr& period = extents_.at(relation.inner);
      const auto [low, high] = whole.interval;
      spans[relation.outer] =
          whole.whole ? all_of(relation.outer) : Span{{low / period, high / period}};
      spans[relation.inner] = whole.interval.is_point() && !whole.whole
                                  ? Span{{low % period, low % period}}
                                  : all_of(relation.inner);
      continue;
    }
    const Span outer = spans[relation.outer];
    const Span inner = spans[relation.inner];
    const auto [first, last] = outer.interval;
    // The variable for the size exists only where a single piece has been chosen.
    const bool chosen = nests(relation) && positions_below(relation.outer).back() <= position;
    Expr reach = inner.interval.max;
    if (uneven_.contains(relation.inner) && !chosen) {
      reach =
          inner.whole ? piece_size(relation, last) - 1 : min(reach, piece_size(relation, last) - 1);
    }
    spans[relation.whole] = outer.whole && inner.whole
                                ? all_of(relation.whole)
                                : Span{{piece_start(relation, first) + inner.interval.min,
                                        piece_start(relation, last) + reach}};
  }
  Box box;
  for (std::size_t axis = 0; axis < box_.size(); ++axis) {
    const Interval& span = spans[stage_.roots[axis]].interval;
    box.push_back({simplify(box_[axis].min + span.min), simplify(box_[axis].min + span.max)});
  }
  return box;
}

}  // namespace tw
