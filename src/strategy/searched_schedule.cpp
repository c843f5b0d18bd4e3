// Decides where each stage is computed. searched_loops.cpp arranges its loops.
#include "strategy/searched_schedule.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "strategy/accesses.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"
#include "strategy/searched_sums.h"

namespace tw {
namespace searched {
namespace {

/// In all copies of a formula together. Inlining a chain of stencils multiplies them.
constexpr std::int64_t max_inlined_operations = 400;

/// The places of a stage. Those beyond the root count the loops that it could be in.
constexpr std::int64_t at_root = 0, at_rows = 2, innermost = 99;

class StagePlacer {
 public:
  StagePlacer(Schedule& s, const Target& target) : s_(s), target_(target) {}

  void run() {
    for (const TensorId id : std::vector(state().order)) {
      for (const Subject& added : restate_reduction(s_, subject_of(id), target_))
        labels_[state().find(added.stage)] = added.label;
    }
    std::vector<Subject> subjects;
    for (const TensorId id : state().order | std::views::reverse)
      subjects.push_back(subject_of(id));
    std::erase_if(subjects,
                  [&](const Subject& subject) { return inline_if_wished(subject, "inline"); });
    for (const Subject& subject : subjects) {
      const std::vector<TensorId> readers = state().consumers(state().find(subject.stage));
      const bool is_only_copied = readers.size() == 1 && copies_.contains(readers[0]);
      if (is_only_copied && inline_if_wished(subject, "inline in panels")) continue;
      if (!buffer_if_wished(subject)) schedule(subject, true);
    }
  }

 private:
  const ScheduleState& state() const { return state_of(s_); }

  Subject subject_of(TensorId id) const {
    return {state().stages[id].tensor, labels_.contains(id) ? labels_.at(id) : std::to_string(id)};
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

  /// Turns the squares of a transposition in the cache, so that memory sees only long runs.
  bool buffer_if_wished(Subject subject) {
    const Definition definition = definition_of(s_, subject.stage);
    const Indices& axes = definition.axes;
    const auto is_turned_by = [&](const Expr& load) {
      return std::ranges::any_of(
          axes, [&](const Expr& axis) { return is_turned(load, axis, axes.back()); });
    };
    if (definition.reduction || !is_large(subject.stage) ||
        std::ranges::none_of(loads_in(definition), is_turned_by) ||
        subject.decide("buffer", 0, {0, 0, 1}) == 0) {
      return false;
    }
    const Subject buffer{s_.cache_write(subject.stage), subject.label + " buffer"};
    subject.copies_squares = true;
    schedule(subject, false);
    place(buffer, true);
    note(buffer, arrange_loops(s_, buffer, target_));
    return true;
  }

  bool is_large(const Tensor& tensor) const {
    const std::int64_t elements = typical(product(tensor.shape()));
    return elements * size_of(tensor.dtype()) > target_.machine.first_cache.bytes();
  }

  /// While a stage works in one iteration of `home`, fetches what it will read in the next (1), or
  /// what the output will be written to (2), or both.
  void prefetch_if_wished(const Subject& subject, Loop home, Loop within) {
    std::vector<Tensor> inputs = state().stages[state().find(subject.stage)].reads;
    std::erase_if(inputs, [&](const Tensor& read) {
      return !is_among(read, state().inputs) || !is_large(read);
    });
    const TensorId host = state().iters[home.id].stage;
    const Tensor output = state().stages[host].tensor;
    const bool has_output =
        state().is_output(host) && !state().stages[host].definition->body && is_large(output);
    Options options{0, 0, 0};
    if (!inputs.empty()) options.push_back(1);
    if (has_output && !inputs.empty()) options.insert(options.end(), {2, 3});
    const std::int64_t wish = subject.decide("prefetch", 0, options);
    if (wish % 2 == 0) inputs.clear();
    if (wish >= 2) inputs.push_back(output);
    for (const Tensor& tensor : inputs) s_.prefetch(tensor, home, within);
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

  /// Whether a reader slides, or is part of a stage that does.
  bool feeds_sliding_stage(TensorId id) const {
    return std::ranges::any_of(state().consumers(id), [&](TensorId reader) {
      const auto slides = [&](IterId loop) {
        return state().stages[state().iters[loop].stage].store_at.has_value();
      };
      return state().stages[reader].store_at ||
             std::ranges::any_of(state().loops_around(reader), slides);
    });
  }

  std::optional<Loop> place(const Subject& subject, bool is_copy) {
    const TensorId id = state().find(subject.stage);
    if (state().is_output(id) || state().stages[id].definition->body) return {};
    const std::vector<Loop> homes = homes_for(id);
    const auto count = std::ssize(homes);
    Options options{at_root, at_root};
    for (std::int64_t depth = 1; depth <= count; ++depth) {
      const bool is_likely = depth == std::min(at_rows, count);
      add(options, depth, is_likely ? 4 : is_copy && depth <= 3 ? 3 : 1);
    }
    const std::int64_t depth = subject.decide("place", at_root, options);
    if (depth == at_root) {
      if (state().stages[id].compute_at != none) s_.compute_root(subject.stage);
      return {};
    }
    const Loop home = homes[depth - 1];
    s_.compute_at(subject.stage, home);
    // What is stored one loop further out is computed only where the window has moved on.
    const bool may_slide = !is_copy && state().iters[home.id].kind != LoopKind::Parallel &&
                           (is_read_by_windows(id) || feeds_sliding_stage(id));
    if (may_slide && subject.decide("slide", 0, {1, 1, 1, 0}) != 0) {
      depth > 1 ? s_.store_at(subject.stage, homes[depth - 2]) : s_.store_root(subject.stage);
    }
    return home;
  }

  void schedule_copy(const Copy& copy, const std::vector<Loop>& readers_homes) {
    copies_.insert(state().find(copy.subject.stage));
    const std::optional<Loop> home = place(copy.subject, true);
    note(copy.subject, arrange_loops(s_, copy.subject, target_));
    // The next panel can arrive from memory while this one is used.
    const bool is_input = state().find(copy.source) < std::ssize(state().inputs);
    if (home && is_input && !readers_homes.empty() && home->id != readers_homes.back().id &&
        copy.subject.decide("prefetch", 0, {0, 0, 1}) != 0) {
      s_.prefetch(copy.source, *home, readers_homes.back());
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
    const std::optional<Loop> home = place(subject, false);
    const std::optional<Tile> tile = tile_at(home, subject.stage);
    const bool fills = tile && subject.decide("reader's tile", 0, {1, 1, 1, 1, 1, 0}) != 0;
    const auto parts = may_divide && !fills ? divide_reduction(s_, subject, target_) : std::nullopt;
    Arranged arranged = fills ? fill_tile(s_, subject, *tile) : arrange_loops(s_, subject, target_);
    if (fills) filled_.insert(state().find(subject.stage));
    std::vector<Copy> copies;
    if (arranged.reducer.defined()) copies = feed_tiles(s_, subject, arranged);
    note(subject, arranged);
    if (home && !arranged.homes.empty()) prefetch_if_wished(subject, *home, arranged.homes.back());
    for (const Copy& copy : copies) schedule_copy(copy, arranged.homes);
    if (parts) schedule(*parts, false);
  }

  Schedule& s_;
  const Target& target_;
  std::map<TensorId, std::string> labels_;  ///< Of the stages that steps have added.
  std::set<TensorId> copies_;
  std::set<IterId> homes_;
  std::map<IterId, std::pair<Tensor, Tile>> tiles_;  ///< With the stage whose loop it is.
  std::set<TensorId> filled_;                        ///< The stages that take a reader's tile.
};

}  // namespace
}  // namespace searched

void searched_schedule(Schedule& s, const Target& target) {
  searched::StagePlacer(s, target).run();
}

Reach reach_of(std::string_view decision) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> kinds) {
    return std::ranges::any_of(kinds, [&](auto kind) { return decision.starts_with(kind); });
  };
  if (is_one_of({"last axis", "multiplier", "rfactor", "buffer"})) return Reach::Form;
  return is_one_of({"inline", "place", "slide", "pack", "prefetch", "slab"}) ? Reach::Memory
                                                                             : Reach::Loops;
}

Decider::Wishes placements_like(const ScheduleState& other) {
  Decider::Wishes wishes;
  for (const TensorId id : plain_state(other.inputs, other.outputs).order) {
    const Stage& stage = other.stages[id];
    const auto wish = [&](std::string_view kind, std::int64_t value) {
      wishes[of_stage(kind, id)] = value;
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
