// Decides which stages there are and where each is computed. searched_loops.cpp has their loops.
#include "strategy/searched_schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "ir/simplify.h"
#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "strategy/searched_loops.h"
#include "target/multipliers.h"
#include "tilewright/error.h"

namespace tw {
namespace searched {
namespace {

/// In all copies of a formula together. Inlining a chain of stencils multiplies them.
constexpr std::int64_t max_inlined_operations = 400;

/// A shorter reduction is not worth dividing, and a smaller operand not worth copying.
constexpr std::int64_t min_divided_terms = 128;
constexpr std::int64_t min_packed_elements = 1024;

/// The places of a stage. Those beyond the root count the loops that it could be in.
constexpr std::int64_t at_root = 0, at_rows = 2, innermost = 99;

class StagePlacer {
 public:
  StagePlacer(Schedule& s, const Target& target) : s_(s), target_(target) {}

  void run() {
    for (const TensorId id : std::vector(state().order)) restate_reduction(subject_of(id));
    std::vector<Subject> subjects;
    for (const TensorId id : state().order | std::views::reverse)
      subjects.push_back(subject_of(id));
    std::erase_if(subjects,
                  [&](const Subject& subject) { return inline_if_wished(subject, "inline"); });
    for (const Subject& subject : subjects) {
      const std::vector<TensorId> readers = state().consumers(state().find(subject.stage));
      const bool is_only_copied = readers.size() == 1 && copies_.contains(readers[0]);
      if (!is_only_copied || !inline_if_wished(subject, "inline in panels"))
        schedule(subject, true);
    }
  }

 private:
  const ScheduleState& state() const { return state_of(s_); }

  Subject subject_of(TensorId id) const {
    return {state().stages[id].tensor, labels_.contains(id) ? labels_.at(id) : std::to_string(id)};
  }

  /// Labels the stages from `first` on, which a step has added for `subject`. Gives that first one.
  Subject label_from(std::size_t first, const Subject& subject, std::string_view role) {
    for (std::size_t id = first; id < state().stages.size(); ++id)
      labels_[static_cast<TensorId>(id)] = fmt::format("{} {} {}", subject.label, role, id - first);
    return subject_of(static_cast<TensorId>(first));
  }

  /// Lets one of the target's instructions take several terms at once. Gives the new reduction.
  Subject use_multiplier(const Subject& subject) {
    const std::vector<Loop> loops = cpu::own_loops(s_, subject.stage);
    const Indices axes = definition_of(s_, subject.stage).reduction->axes;
    const auto longest =
        std::ranges::max_element(axes, {}, [](const Expr& k) { return typical(k->extent); });
    const Loop depth = loops.end()[longest - axes.end()];
    std::map<std::int64_t, Schedule> results;
    Options options{0};
    for (const Multiplier& multiplier : multipliers()) {
      if (multiplier.k == 1 || multiplier.by_warp || multiplier.rate_on(target_) == 0) continue;
      Schedule trial = s_;
      try {
        trial.tensorize(depth, multiplier.name);
      } catch (const ScheduleError&) {
        continue;  // The terms are not of its kind.
      }
      const std::int64_t number = &multiplier - multipliers().data() + 1;
      results.emplace(number, trial);
      options.insert(options.end(), static_cast<std::size_t>(2 * multiplier.rate_on(target_)),
                     number);
    }
    const std::int64_t chosen = subject.decide("multiplier", 0, options);
    if (chosen == 0) return subject;
    const std::size_t first = state().stages.size();
    s_ = results.at(chosen);
    return label_from(first, subject, "words");
  }

  /// Computes the sums with another axis last, so that vectors of them can stay in registers.
  void turn_sums(Subject subject) {
    const Definition definition = definition_of(s_, subject.stage);
    const std::vector<Expr> loads = loads_in(definition);
    const int rank = subject.stage.rank();
    const std::int64_t lanes = lanes_of(definition, target_);
    Options options;
    for (int axis = 0; axis + 1 < rank; ++axis) {
      const auto is_shared = [&](const Expr& load) { return !uses(load, definition.axes[axis]); };
      const auto is_column = [&](const Expr& load) {
        return uses(load, definition.axes[axis]) && uses(load, definition.axes.back());
      };
      if (typical(definition.axes[axis]->extent) >= lanes &&
          std::ranges::any_of(loads, is_shared) && std::ranges::none_of(loads, is_column)) {
        options.push_back(axis + 1);
      }
    }
    // It pays where the last axis leaves lanes empty.
    const std::int64_t columns =
        rank > 0 ? as_integer(subject.stage.shape().back()).value_or(0) : 0;
    const bool is_ragged = columns % lanes != 0 && columns < 8 * lanes;
    options.insert(options.begin(), is_ragged ? 1 : 12, 0);
    const auto last = static_cast<int>(subject.decide("last axis", 0, options)) - 1;
    if (last == none) return;
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + last, order.begin() + last + 1, order.end());
    if (state().is_output(state().find(subject.stage)))
      subject.stage = s_.cache_write(subject.stage);
    const std::size_t first = state().stages.size();
    s_.cache_read(subject.stage, {}, order);
    s_.compute_inline(subject.stage);
    label_from(first, subject, "turned");
  }

  void restate_reduction(const Subject& subject) {
    const Definition& definition = definition_of(s_, subject.stage);
    if (definition.reduction && !definition.reduction->axes.empty())
      turn_sums(use_multiplier(subject));
  }

  bool inline_if_wished(const Subject& subject, std::string_view kind) {
    const TensorId id = state().find(subject.stage);
    const Definition& definition = *state().stages[id].definition;
    if (state().is_output(id) || definition.body || definition.reduction) return false;
    std::int64_t sites = 0;
    double reads = 0;
    for (const TensorId consumer : state().consumers(id)) {
      const Definition& reader = *state().stages[consumer].definition;
      const std::int64_t count = std::ssize(loads_of(subject.stage, reader));
      sites += count;
      reads += static_cast<double>(count) * count_points(reader);
    }
    if (sites > 1 && sites * count_operations(definition.value) > max_inlined_operations)
      return false;
    const bool is_read_once = reads < 1.5 * count_points(definition);
    if (subject.decide(kind, 0, is_read_once ? Options{1, 1, 1, 0} : Options{0, 0, 0, 1}) == 0)
      return false;
    s_.compute_inline(subject.stage);
    return true;
  }

  /// The loops that hold all readers of a stage, from the outside in.
  std::vector<Loop> homes_for(TensorId id) const {
    std::vector<Loop> common;
    const std::vector<TensorId> readers = state().consumers(id);
    for (const TensorId reader : readers) {
      const std::vector<Loop> path = s_.get_loops(state().stages[reader].tensor);
      if (reader == readers[0]) common = path;
      common.erase(std::ranges::mismatch(common, path, {}, &Loop::id, &Loop::id).in1, common.end());
    }
    std::erase_if(common, [&](Loop loop) { return !homes_.contains(loop.id); });
    return common;
  }

  /// Whether a reader takes more of the stage than the element at its own place.
  bool is_read_by_windows(TensorId id) const {
    return std::ranges::any_of(state().consumers(id), [&](TensorId consumer) {
      const auto loads = loads_of(state().stages[id].tensor, *state().stages[consumer].definition);
      return std::ranges::any_of(loads, [](const Expr& load) {
        return !load->args.empty() &&
               std::ranges::any_of(std::span(load->args).first(load->args.size() - 1),
                                   [](const Expr& index) { return !index->args.empty(); });
      });
    });
  }

  std::optional<Loop> place(const Subject& subject, bool is_copy) {
    const TensorId id = state().find(subject.stage);
    if (state().is_output(id) || state().stages[id].definition->body) return {};
    const std::vector<Loop> homes = homes_for(id);
    const auto count = std::ssize(homes);
    Options options{at_root, at_root};
    for (std::int64_t depth = 1; depth <= count; ++depth) {
      const bool is_likely = depth == std::min(at_rows, count) || (is_copy && depth < at_rows);
      options.insert(options.end(), is_likely ? 4 : 1, depth);
    }
    const std::int64_t depth = subject.decide("place", at_root, options);
    if (depth == at_root) {
      if (state().stages[id].compute_at != none) s_.compute_root(subject.stage);
      return {};
    }
    const Loop home = homes[depth - 1];
    s_.compute_at(subject.stage, home);
    // What is stored one loop further out is computed only where the window has moved on.
    const bool may_slide = !is_copy && state().iters[home.id].kind != LoopKind::Parallel;
    const bool is_likely = is_read_by_windows(id) || slides_at_.contains(home.id);
    if (may_slide &&
        subject.decide("slide", 0, is_likely ? Options{1, 1, 1, 0} : Options{0, 0, 0, 0, 1}) != 0) {
      depth > 1 ? s_.store_at(subject.stage, homes[depth - 2]) : s_.store_root(subject.stage);
      slides_at_.insert(home.id);
    }
    return home;
  }

  /// Gives a stage with a partial result for each piece of a reduction, which threads can share, or
  /// for each lane of it, which can be part of a tile.
  std::optional<Tensor> divide_reduction(const Subject& subject) {
    const Definition definition = definition_of(s_, subject.stage);
    if (!definition.reduction || definition.reduction->axes.empty()) return {};
    const Indices& axes = definition.reduction->axes;
    const std::int64_t results = typical(product(subject.stage.shape()));
    if (count_points(definition) < static_cast<double>(min_divided_terms * results)) return {};
    const bool all_along_terms = std::ranges::all_of(loads_in(definition), [&](const Expr& load) {
      return !load->args.empty() && uses(load->args.back(), axes.back());
    });
    Options options(12, 0);
    options.insert(options.end(), results < 64 ? 12 : 1, 1);
    if (all_along_terms) options.insert(options.end(), definition.axes.size() > 1 ? 12 : 1, 2);
    const std::int64_t way = subject.decide("rfactor", 0, options);
    const std::vector<Loop> loops = cpu::own_loops(s_, subject.stage);
    if (way == 0) return {};
    if (way == 2)
      return s_.rfactor(s_.split(loops.back(), lanes_of(definition, target_)).second, -1);
    const std::int64_t pieces = subject.decide("pieces", 16, {4, 16, 16, 64});
    return s_.rfactor(s_.split(loops[definition.axes.size()], {pieces, std::nullopt})[0]);
  }

  /// The order of a load's axes that puts `axis` last, if just one of them runs along it.
  static std::optional<std::vector<int>> order_ending_in(const Expr& load, const Expr& axis) {
    std::vector<int> order;
    int last = none;
    for (int i = 0; i < load->tensor.rank(); ++i) {
      if (!uses(load->args[i], axis)) {
        order.push_back(i);
      } else if (std::exchange(last, i) != none || !same(load->args[i], axis)) {
        return {};
      }
    }
    order.push_back(last);
    return last == none ? std::nullopt : std::optional(order);
  }

  /// Copies operands that several tiles read into panels as wide, or as high, as a tile.
  void pack_operands(const Subject& subject, const Arranged& arranged) {
    const Definition reader = definition_of(s_, arranged.reducer);
    const Tile& tile = arranged.tile;
    const int shift = arranged.reducer.rank() - subject.stage.rank();
    int number = 0;
    for (const Expr& load : loads_in(reader)) {
      const Tensor& source = load->tensor;
      const std::string label = fmt::format("{} operand {}", subject.label, ++number);
      const auto is_repeated = [&](const Expr& axis) {
        return !is_constant(axis->extent, 1) && !uses(load, axis);
      };
      const Expr& columns = reader.axes[tile.vector_axis + shift];
      const bool has_columns = uses(load, columns);
      // Tiles of several heights would not match the panels.
      const bool has_even_rows =
          tile.rows > 1 && can_prove(reader.axes[tile.row_axis + shift]->extent % tile.rows == 0);
      if (std::ranges::none_of(reader.axes, is_repeated) || (!has_columns && !has_even_rows) ||
          typical(product(source.shape())) < min_packed_elements ||
          loads_of(source, reader).size() > 1) {
        continue;
      }
      const auto order =
          order_ending_in(load, has_columns ? columns : reader.axes[tile.row_axis + shift]);
      const Options options = has_columns ? Options{1, 1, 0} : Options{0, 0, 0, 0, 0, 0, 0, 1};
      if (!order || Subject{source, label}.decide("pack", 0, options) == 0) continue;
      const std::int64_t panel = has_columns ? tile.vectors * tile.lanes : tile.rows;
      const Subject copy{s_.cache_read(source, {arranged.reducer}, *order, panel), label};
      copies_.insert(state().find(copy.stage));
      const std::optional<Loop> home = place(copy, true);
      note(copy, arrange_loops(s_, copy, target_));
      // The next panel can arrive from memory while this one is used.
      const bool is_input = state().find(source) < std::ssize(state().inputs);
      if (home && is_input && !arranged.homes.empty() && home->id != arranged.homes.back().id &&
          copy.decide("prefetch", 0, {0, 0, 1}) != 0) {
        s_.prefetch(source, *home, arranged.homes.back());
      }
    }
  }

  void note(const Subject& subject, const Arranged& arranged) {
    for (const Loop loop : arranged.homes) homes_.insert(loop.id);
    if (arranged.tile_loop) tiles_[arranged.tile_loop->id] = {subject.stage, arranged.tile};
  }

  /// The tile that is computed in each iteration of `home`, if that is all of the stage that is
  /// read.
  std::optional<Tile> tile_at(std::optional<Loop> home, const Tensor& stage) const {
    const auto found = home ? tiles_.find(home->id) : tiles_.end();
    if (found == tiles_.end()) return {};
    const auto& [host, tile] = found->second;
    const TensorId id = state().find(stage);
    const auto takes_tile = [&](TensorId reader) {
      const Tensor& tensor = state().stages[reader].tensor;
      return (same(tensor, host) || filled_.contains(reader)) &&
             cpu::is_read_in_place(s_, stage, tensor);
    };
    const bool is_all =
        !state().stages[id].store_at && std::ranges::all_of(state().consumers(id), takes_tile);
    return is_all ? std::optional(tile) : std::nullopt;
  }

  void schedule(const Subject& subject, bool may_divide) {
    const std::optional<Tile> tile = tile_at(place(subject, false), subject.stage);
    const bool fills = tile && subject.decide("reader's tile", 0, {1, 1, 1, 1, 1, 0}) != 0;
    const auto parts = may_divide && !fills ? divide_reduction(subject) : std::nullopt;
    const Arranged arranged =
        fills ? fill_tile(s_, subject, *tile) : arrange_loops(s_, subject, target_);
    if (fills) filled_.insert(state().find(subject.stage));
    note(subject, arranged);
    if (arranged.reducer.defined()) pack_operands(subject, arranged);
    if (parts) schedule({*parts, subject.label + " parts"}, false);
  }

  Schedule& s_;
  const Target& target_;
  std::map<TensorId, std::string> labels_;  ///< Of the stages that steps have added.
  std::set<TensorId> copies_;
  std::set<IterId> homes_, slides_at_;
  std::map<IterId, std::pair<Tensor, Tile>> tiles_;  ///< With the stage whose loop it is.
  std::set<TensorId> filled_;                        ///< The stages that take a reader's tile.
};

}  // namespace
}  // namespace searched

void searched_schedule(Schedule& s, const Target& target) {
  searched::StagePlacer(s, target).run();
}

Decider::Wishes placements_like(const ScheduleState& other) {
  Decider::Wishes wishes;
  for (const TensorId id : plain_state(other.inputs, other.outputs).order) {
    const Stage& stage = other.stages[id];
    const auto wish = [&](std::string_view kind, std::int64_t value) {
      wishes[fmt::format("{} of {}", kind, id)] = value;
    };
    wish("inline", stage.definition ? 0 : 1);
    if (!stage.definition) continue;
    wish("slide", stage.store_at ? 1 : 0);
    if (stage.compute_at == none) {
      wish("place", searched::at_root);
      continue;
    }
    const std::vector<IterId>& loops = other.stages[other.iters[stage.compute_at].stage].loops;
    const bool is_innermost = std::ranges::none_of(
        loops | std::views::drop(other.position(stage.compute_at) + 1),
        [&](IterId loop) { return other.iters[loop].kind == LoopKind::Serial; });
    wish("place", is_innermost ? searched::innermost : searched::at_rows);
  }
  return wishes;
}

}  // namespace tw
