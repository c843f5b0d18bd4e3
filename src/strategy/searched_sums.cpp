#include "strategy/searched_sums.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "ir/simplify.h"
#include "schedule/search.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "target/multipliers.h"
#include "tilewright/error.h"

namespace tw::searched {
namespace {

/// A shorter reduction is not worth dividing, and a smaller operand not worth copying.
constexpr std::int64_t min_divided_terms = 128;
constexpr std::int64_t min_packed_elements = 1024;

bool has_terms(const Definition& definition) {
  return definition.reduction && !definition.reduction->axes.empty();
}

/// Lets one of the target's instructions take several terms at once. Gives the new stages, of which
/// the first has the reduction.
std::vector<Subject> use_multiplier(Schedule& s, const Subject& subject, const Target& target) {
  const Indices axes = definition_of(s, subject.stage).reduction->axes;
  const auto longest =
      std::ranges::max_element(axes, {}, [](const Expr& k) { return typical(k->extent); });
  const Loop depth = cpu::own_loops(s, subject.stage).end()[longest - axes.end()];
  std::map<std::int64_t, Schedule> results;
  Options options{0};
  for (const Multiplier& multiplier : multipliers()) {
    const double rate = multiplier.rate_on(target);
    if (multiplier.k == 1 || multiplier.by_warp || rate == 0) continue;
    Schedule trial = s;
    try {
      trial.tensorize(depth, multiplier.name);
    } catch (const ScheduleError&) {
      continue;  // The terms are not of its kind.
    }
    const std::int64_t row = &multiplier - multipliers().data() + 1;
    results.emplace(row, trial);
    add(options, row, static_cast<int>(2 * rate));
  }
  const std::int64_t chosen = subject.decide("multiplier", 0, options);
  if (chosen == 0) return {};
  const std::size_t first = state_of(s).stages.size();
  s = results.at(chosen);
  std::vector<Subject> added;
  for (const Stage& stage : std::span(state_of(s).stages).subspan(first))
    added.push_back({stage.tensor, fmt::format("{} words {}", subject.label, added.size())});
  return added;
}

/// The order of axes that moves one to the end.
std::vector<int> order_ending_in(int axis, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

/// Gives a stage that computes the sums in its own layout, in place of theirs.
Tensor lay_out(Schedule& s, Tensor sums, std::vector<int> order, const Expr& panel = {}) {
  if (state_of(s).is_output(state_of(s).find(sums))) sums = s.cache_write(sums);
  const Tensor result = s.cache_read(sums, {}, std::move(order), panel);
  s.compute_inline(sums);
  return result;
}

/// Computes the sums with another axis last, so that vectors along that can stay in registers.
std::optional<Subject> turn_sums(Schedule& s, const Subject& subject, const Target& target) {
  const Definition definition = definition_of(s, subject.stage);
  const Indices& axes = definition.axes;
  if (axes.size() < 2) return {};
  const std::vector<Expr> loads = loads_in(definition);
  const std::int64_t lanes = lanes_of(definition, target);
  // It pays where the last axis leaves lanes empty.
  const std::int64_t columns = as_integer(axes.back()->extent).value_or(0);
  Options options;
  add(options, 0, columns % lanes != 0 && columns < 8 * lanes ? 1 : 12);
  for (int axis = 0; axis + 1 < std::ssize(axes); ++axis) {
    const auto has_both = [&](const Expr& load) {
      return uses(load, axes[axis]) && uses(load, axes.back());
    };
    if (typical(axes[axis]->extent) >= lanes && std::ranges::none_of(loads, has_both))
      options.push_back(axis + 1);
  }
  const auto last = static_cast<int>(subject.decide("last axis", 0, options)) - 1;
  if (last == none) return {};
  return Subject{lay_out(s, subject.stage, order_ending_in(last, subject.stage.rank())),
                 subject.label + " turned"};
}

/// The one axis of a load's tensor that `axis` runs along, if it is that index and no other's part.
int place_of(const Expr& axis, const Expr& load) {
  const Indices& at = load->args;
  const auto has_it = [&](const Expr& index) { return uses(index, axis); };
  const auto found = std::ranges::find_if(at, has_it);
  const bool is_alone = std::ranges::count_if(at, has_it) == 1 && same(*found, axis);
  return is_alone ? static_cast<int>(found - at.begin()) : none;
}

/// An operand of the columns goes into panels as wide as the tile. Any other is copied as it is,
/// which brings its rows together, or into panels as high as the tile.
std::optional<Tensor> pack(Schedule& s, const Subject& operand, const Expr& load,
                           const Tensor& sums, const Tile& tile) {
  const Definition reader = definition_of(s, sums);
  const Tensor& source = operand.stage;
  const auto is_repeated = [&](const Expr& axis) {
    return !is_constant(axis->extent, 1) && !uses(load, axis);
  };
  if (std::ranges::none_of(reader.axes, is_repeated) ||
      typical(product(source.shape())) < min_packed_elements ||
      loads_of(source, reader).size() > 1) {
    return {};
  }
  if (const Expr& columns = reader.axes[tile.vector_axis]; uses(load, columns)) {
    const int axis = place_of(columns, load);
    if (axis == none || operand.decide("pack", 0, {1, 1, 1, 0}) == 0) return {};
    return s.cache_read(source, {sums}, order_ending_in(axis, source.rank()), tile.width());
  }
  const int axis = tile.row_axis == none ? none : place_of(reader.axes[tile.row_axis], load);
  if (axis == none) return {};
  Options options{0, 0, 0, 0, 0, 1};
  // Tiles of several heights would not match the panels.
  if (can_prove(reader.axes[tile.row_axis]->extent % tile.rows == 0)) options.push_back(2);
  const std::int64_t way = operand.decide("pack", 0, options);
  if (way == 0) return {};
  return way == 1 ? s.cache_read(source, {sums})
                  : s.cache_read(source, {sums}, order_ending_in(axis, source.rank()), tile.rows);
}

/// The same tile, in a stage that has more axes in front.
Tile tile_in(const Tensor& stage, const Tensor& host, Tile tile) {
  for (int* axis : {&tile.row_axis, &tile.vector_axis})
    *axis += *axis == none ? 0 : stage.rank() - host.rank();
  return tile;
}

}  // namespace

std::vector<Subject> restate_reduction(Schedule& s, const Subject& subject, const Target& target) {
  if (!has_terms(definition_of(s, subject.stage))) return {};
  if (searched_extreme(state_of(s), state_of(s).find(subject.stage)) &&
      subject.decide("narrow search", 0, {0, 1}) != 0) {
    s.narrow_search(subject.stage);
    return {};
  }
  std::vector<Subject> added = use_multiplier(s, subject, target);
  if (auto turned = turn_sums(s, added.empty() ? subject : added[0], target))
    added.push_back(*std::move(turned));
  return added;
}

std::optional<Subject> divide_reduction(Schedule& s, const Subject& subject, const Target& target) {
  const Definition definition = definition_of(s, subject.stage);
  if (!has_terms(definition)) return {};
  const auto results = static_cast<double>(typical(product(subject.stage.shape())));
  if (count_points(definition) < min_divided_terms * results) return {};
  const auto is_along_terms = [&](const Expr& load) {
    return !load->args.empty() && uses(load->args.back(), definition.reduction->axes.back());
  };
  Options options;
  add(options, 0, 12);
  add(options, 1, results < 64 ? 12 : 1);
  const bool has_long_rows = typical(definition.reduction->axes.back()->extent) >= 16;
  if (has_long_rows && std::ranges::all_of(loads_in(definition), is_along_terms))
    add(options, 2, definition.axes.size() > 1 ? 12 : 1);
  const std::int64_t way = subject.decide("rfactor", 0, options);
  if (way == 0) return {};
  const std::vector<Loop> loops = cpu::own_loops(s, subject.stage);
  const std::string label = subject.label + " parts";
  if (way == 2)
    return Subject{s.rfactor(s.split(loops.back(), lanes_of(definition, target)).second, -1),
                   label};
  const std::int64_t pieces = subject.decide("pieces", 16, {4, 16, 16, 64});
  return Subject{s.rfactor(s.split(loops[definition.axes.size()], {pieces, std::nullopt})[0]),
                 label};
}

std::vector<Copy> feed_tiles(Schedule& s, const Subject& subject, Arranged& arranged) {
  Tensor sums = arranged.reducer;
  const auto tile = [&] { return tile_in(sums, subject.stage, arranged.tile); };
  const Definition reader = definition_of(s, sums);
  const Expr& columns = reader.axes[tile().vector_axis];
  bool has_panels = true;
  std::vector<Copy> copies;
  int number = 0;
  for (const Expr& load : loads_in(reader)) {
    const Subject operand{load->tensor, fmt::format("{} operand {}", subject.label, ++number)};
    const std::optional<Tensor> copy = pack(s, operand, load, sums, tile());
    if (copy) copies.push_back({{*copy, operand.label}, operand.stage});
    has_panels = has_panels && (copy || !uses(load, columns));
  }
  if (arranged.sums == Sums::InPlace) return copies;

  // Panels are padded, so the last tile can be as wide as the others, and needs no masks.
  const bool may_pad = has_panels && same(columns, reader.axes.back()) &&
                       is_constant(reader.where, 1) &&
                       !can_prove(columns->extent % arranged.tile.width() == 0);
  if (may_pad && subject.decide("padded sums", 0, {1, 1, 1, 1, 1, 0}) != 0)
    sums = lay_out(s, sums, {}, arranged.tile.width());
  s.compute_at(sums, arranged.tile_loop.value());
  if (arranged.sums == Sums::OnStack) {
    const Tensor waiting = std::exchange(sums, s.cache_write(sums));
    fill_tile(s, {waiting, subject.label}, tile());
  }
  const std::vector<Loop> homes = fill_tile(s, {sums, subject.label}, tile()).homes;
  arranged.homes.insert(arranged.homes.end(), homes.begin(), homes.end());
  return copies;
}

}  // namespace tw::searched
