#include "strategy/cpu/loops.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "ir/simplify.h"
#include "lower/lower.h"
#include "schedule/decisions.h"
#include "schedule/search.h"
#include "schedule/state.h"
#include "strategy/accesses.h"
#include "strategy/cpu/pixels.h"
#include "strategy/cpu/strides.h"
#include "strategy/cpu/transposes.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// Vector operations in a task: about a microsecond's worth, which is what a hand-off takes.
constexpr double task_operations = 2048;

/// With so many for each thread, the others can make up for a thread that is slow.
constexpr std::int64_t tasks_per_thread = 4;

/// Cutting a loop finer than into one task a thread costs more than it gains, below this size.
constexpr std::int64_t spare_task_operations = 16384;

/// So many tasks keep any number of cores busy.
constexpr std::int64_t ample_tasks = 128;

/// A reduction with so many results, or vectors of them, need not be divided among threads.
constexpr std::int64_t many_results = 16;

/// Reading a shorter row twice costs less than keeping the extremes of its blocks.
constexpr std::int64_t long_row_bytes = 8192;

/// Independent totals that hide the latency of an addition.
constexpr std::int64_t chains = 4;

/// The most operations of a reduction that is written out, as that of a small stencil is.
constexpr double max_unrolled_operations = 100;

void unroll_window(Schedule& s, const Tensor& stage, const Accesses& accesses) {
  const Definition& definition = accesses.definition();
  if (!definition.reduction || !is_constant(definition.reduction->where, 1)) return;
  const auto points = as_number(accesses.points(accesses.rank(), accesses.count() - 1));
  const auto each = static_cast<double>(count_operations(definition.value) + 1);
  if (!points || *points * each > max_unrolled_operations) return;
  for (const Loop loop : own_loops(s, stage)) {
    if (state_of(s).iters[loop.id].reduces) s.unroll(loop);
  }
}

/// A function's polynomial waits on its own latency, so two narrow vectors go through it together.
std::int64_t vectors_of_formula(const Definition& definition, const Target& target) {
  bool has_series = false;
  visit(definition.value, [&](const Expr& node) {
    has_series = has_series || (node->kind == Kind::Math && node->function >= Math::Exp &&
                                node->function < Math::Dot);
  });
  return has_series && !definition.reduction && target.vector_bytes() < cache_line ? 2 : 1;
}

/// How many iterations make up a task, if each takes so many operations.
std::int64_t per_task(double operations) {
  return static_cast<std::int64_t>(std::ceil(task_operations / std::max(operations, 1.0)));
}

/// The loops of a host, as those that tasks are made of and those that follow.
struct Arrangement {
  std::vector<Loop> outer, inner;
  double operations = 0;  ///< In one iteration of all the outer loops.
  Shape extents;          ///< Of the outer loops.

  void add_outer(Loop loop, const Expr& extent) {
    outer.push_back(loop);
    extents.push_back(extent);
  }

  /// The first of the outer loops that a task runs through. Each further one costs a division in
  /// every iteration, so they are as few as give enough work, and only the first may be symbolic.
  int first_in_task() const {
    int first = static_cast<int>(outer.size()) - 1;
    for (double work = operations; first > 0 && as_integer(extents[first]); --first) {
      work *= static_cast<double>(typical(extents[first]));
      if (work >= task_operations / 4) break;
    }
    return first;
  }
};

Arrangement arrange(Schedule& s, const Nest& nest, const Accesses& host, double operations,
                    const Target& target) {
  const std::vector<Loop> loops = own_loops(s, nest.host);
  const auto is_shared = [&](int axis) { return std::ranges::count(nest.shared_axes, axis) > 0; };
  const bool by_rows = std::ranges::any_of(nest.tenants, [&](const Tensor& tenant) {
    return Accesses(s, tenant).reduces_along_memory();
  });
  int last = host.last_axis(0, host.rank());
  if (by_rows && is_shared(last)) last = none;
  int first = last != none && nest.tenants.empty() ? host.first_merged(0, last) : last;
  const auto pixels = last != none && first == last ? find_pixels(host, target) : std::nullopt;
  if (pixels) first = pixels->axis;

  Arrangement result{.operations = operations};
  for (int axis = 0; axis < host.rank(); ++axis) {
    if (!is_shared(axis) || (axis >= first && axis <= last)) continue;
    result.add_outer(loops[axis], host.extent(axis));
    result.operations /= static_cast<double>(typical(host.extent(axis)));
  }
  if (last == none) return result;
  // Each vector of a gathered row loads and checks the row's index again.
  const bool gathers = host.reads_chosen_rows(last) && as_integer(host.extent(last));
  const bool wide = gathers || (!nest.tenants.empty() && is_shared(last));
  const std::int64_t usual = wide ? chains : vectors_of_formula(host.definition(), target);
  const std::int64_t lanes =
      pixels ? pixels->count * pixels->colours
             : std::min(host.lanes(target) * decide("vectors", usual, {1, 2, 4}), max_lanes);
  const Loop vector = pixels ? vectorize_pixels(s, nest.host, loops, *pixels)
                             : split_lanes(s, nest.host, fuse_range(s, loops, first, last), lanes);
  if (!is_shared(pixels ? first : last)) return result;

  const Expr vectors = simplify(ceil_div(host.points(first, last), lanes));
  const double each = result.operations / static_cast<double>(typical(vectors));
  if (as_integer(vectors) && result.operations <= 2 * task_operations) {
    result.inner = {vector};
    return result;
  }
  const auto [block, in_block] = s.split(vector, per_task(each));
  result.operations = task_operations;
  if (!as_integer(vectors) && !result.outer.empty()) {
    // Open rows may be long or short, so a task is a part of one, or several whole ones.
    const Expr count = max(per_task(each) / max(vectors, 1), 1);
    const auto [rows, row] = s.split(result.outer.back(), count);
    result.outer.back() = rows;
    result.extents.back() = ceil_div(result.extents.back(), count);
    result.inner.push_back(row);
  }
  result.add_outer(block, simplify(ceil_div(vectors, per_task(each))));
  result.inner.push_back(in_block);
  return result;
}

/// A formula that works on a row after a reduction has read it leaves memory idle. So it fetches
/// the next row of what is too large for the cache, be that read or written.
void prefetch_rows(Schedule& s, const Nest& nest, Loop row, const Target& target) {
  const auto is_large = [&](const Tensor& tensor) {
    return typical(product(tensor.shape())) * size_of(tensor.dtype()) >= 2 * target.private_cache();
  };
  for (const Tensor& input : std::vector(state_of(s).inputs)) {
    const auto reads = [&](const Tensor& stage) {
      const Accesses accesses(s, stage);
      return accesses.reduces_along_memory() && reads_in_order(input, accesses.definition());
    };
    const auto rereads = [&](const Tensor& stage) {
      const Definition& definition = definition_of(s, stage);
      return !definition.reduction && !loads_of(input, definition).empty() &&
             own_loops(s, stage).size() > 1;
    };
    const auto formula = std::ranges::find_if(nest.tenants, rereads);
    if (!is_large(input) || formula == nest.tenants.end() ||
        std::ranges::none_of(nest.tenants, reads) || !decide("prefetch rows", true)) {
      continue;
    }
    const Loop vectors = own_loops(s, *formula).end()[-2];
    s.prefetch(input, row, vectors);
    if (is_large(nest.host) && state_of(s).is_output(state_of(s).find(nest.host)))
      s.prefetch(nest.host, row, vectors);
    return;
  }
}

}  // namespace

Expr count_parts(const Expr& extent, const Expr& others, const Expr& least,
                 const Expr& operations) {
  const std::int64_t each = operations.defined() ? tasks_per_thread : 1;
  if (smallest(others * least) >= ample_tasks / (each > 1 ? 1 : 4) || can_prove(extent <= least))
    return least;
  const Expr fewest = max(least, ceil_div(each * threads(), max(others, 1)));
  // The first count from there at which threads wait little for the last task: an eighth of the
  // time at most, and less where they are few.
  Expr parts = fewest + 3;
  for (int more = 2; more >= 0; --more) {
    const Expr count = (fewest + more) * others;
    parts = select((0 - count) % threads() * max(48 / threads(), 8) < count, fewest + more, parts);
  }
  if (!operations.defined()) return min(parts, extent);
  const Expr rounds = max(operations / (threads() * spare_task_operations), 1);
  return min(min(parts, max(least, rounds * threads() / max(others, 1))), extent);
}

bool divides_evenly(const Expr& tasks) { return as_integer(tasks).value_or(1) % 16 == 0; }

std::pair<Loop, Loop> split_into(Schedule& s, Loop loop, const Expr& extent, const Expr& parts,
                                 std::int64_t unit) {
  return s.split(loop, max(ceil_div(extent, max(parts, 1)), 1) * unit, Tail::Balance);
}

bool repays_threads(double operations) {
  // Only near the threshold is there a choice worth measuring.
  const bool repays = operations > 4 * task_operations;
  const bool is_close = operations > task_operations / 2 && operations < 64 * task_operations;
  return is_close ? decide("parallel", repays) : repays;
}

std::int64_t vector_lanes(const Schedule& s, const Tensor& stage, const Target& target) {
  return Accesses(s, stage).lanes(target);
}

bool is_read_in_place(const Schedule& s, const Tensor& stage, const Tensor& reader) {
  const Definition& definition = definition_of(s, reader);
  const auto is_in_place = [&](const Expr& load) {
    return same(load->args, simplify(definition.axes));
  };
  return !definition.body && !definition.reduction && same(reader.shape(), stage.shape()) &&
         std::ranges::all_of(loads_of(stage, definition), is_in_place);
}

std::vector<Loop> own_loops(const Schedule& s, const Tensor& stage) {
  const std::vector<Loop> loops = s.get_loops(stage);
  return {loops.end() - std::ssize(state_of(s).stages[state_of(s).find(stage)].loops), loops.end()};
}

std::vector<Loop> other_loops(const Schedule& s, const Tensor& stage,
                              const std::vector<Loop>& some) {
  std::vector<Loop> loops = own_loops(s, stage);
  std::erase_if(loops, [&](Loop loop) { return std::ranges::count(some, loop.id, &Loop::id) > 0; });
  return loops;
}

Loop split_lanes(Schedule& s, const Tensor& stage, Loop loop, std::int64_t lanes) {
  const auto [vector, lane] = s.split(loop, std::min(lanes, max_lanes));
  std::vector<Loop> order = other_loops(s, stage, {lane});
  order.push_back(lane);
  s.reorder(order);
  s.vectorize(lane);
  return vector;
}

Nest nest_of(const Schedule& s, const Tensor& host) {
  Nest nest{host};
  const Indices& axes = definition_of(s, host).axes;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (!is_constant(axes[axis]->extent, 1)) nest.shared_axes.push_back(axis);
  }
  return nest;
}

void vectorize_stage(Schedule& s, const Tensor& stage, const Target& target) {
  const Accesses accesses(s, stage);
  const std::vector<Loop> loops = own_loops(s, stage);
  const std::int64_t lanes = accesses.lanes(target);
  if (accesses.reduces_along_memory()) {
    const int last = accesses.last_axis(accesses.rank(), accesses.count());
    const int first = accesses.first_merged(accesses.rank(), last);
    const bool is_long = typical(accesses.points(first, last)) >= 2 * chains * lanes;
    split_lanes(s, stage, fuse_range(s, loops, first, last),
                lanes * decide("totals", is_long ? chains : 1, {1, 2, 4}));
  } else if (const std::optional<Pixels> pixels = find_pixels(accesses, target)) {
    vectorize_pixels(s, stage, loops, *pixels);
    unroll_window(s, stage, accesses);
  } else if (const int last = accesses.last_axis(0, accesses.rank()); last != none) {
    // A short sum has little latency to hide, and along an open row wide vectors are mostly masked.
    const std::int64_t terms = typical(accesses.points(accesses.rank(), accesses.count() - 1));
    const bool is_wide = accesses.definition().reduction &&
                         (terms > 2 * chains || as_integer(accesses.extent(last)));
    split_lanes(s, stage, loops[last], lanes * (is_wide ? chains : 1));
    unroll_window(s, stage, accesses);
  }
}

Loop vectorize_rows(Schedule& s, const Nest& nest, int row_axis, const Target& target) {
  const Accesses host(s, nest.host);
  std::vector<Loop> loops = own_loops(s, nest.host);
  const Loop rows = loops[0];
  const int last = host.last_axis(row_axis + 1, host.rank());
  if (last == none) return rows;
  const int first = nest.tenants.empty() ? host.first_merged(row_axis + 1, last) : last;
  if (const auto pixels = find_pixels(host, target);
      pixels && first == last && pixels->axis > row_axis) {
    const Loop vector = vectorize_pixels(s, nest.host, loops, *pixels);
    unroll_window(s, nest.host, host);
    const auto is_shared = [&](int axis) {
      return is_constant(host.extent(axis), 1) || std::ranges::count(nest.shared_axes, axis) > 0;
    };
    return std::ranges::all_of(std::views::iota(0, pixels->axis + 1), is_shared) ? vector : rows;
  }
  const bool shares_vectors =
      !nest.tenants.empty() && nest.shared_axes == nest_of(s, nest.host).shared_axes;
  const std::int64_t vectors = decide(of_stage("vectors", state_of(s).find(nest.host)),
                                      shares_vectors ? chains : 1, {1, 2, 4});
  const Loop vector =
      split_lanes(s, nest.host, fuse_range(s, loops, first, last), host.lanes(target) * vectors);
  unroll_window(s, nest.host, host);
  return shares_vectors ? vector : rows;
}

bool is_interleaved(const Schedule& s, const Tensor& stage, const Target& target) {
  const Accesses accesses(s, stage);
  const int last = accesses.last_axis(0, accesses.rank());
  return !accesses.definition().body && last != none && !accesses.reduces_along_memory() &&
         2 * typical(accesses.extent(last)) <= accesses.lanes(target) &&
         accesses.first_merged(0, last) < last;
}

std::optional<Tensor> divide_reduction(Schedule& s, const Tensor& stage, const Target& target) {
  if (!definition_of(s, stage).reduction) return {};
  const Accesses accesses(s, stage);
  const std::int64_t each = accesses.reduces_along_memory() ? 1 : chains * accesses.lanes(target);
  if (typical(product(stage.shape())) >= many_results * each ||
      accesses.operations(target) < many_results * task_operations) {
    return {};
  }
  for (int axis = accesses.rank(); axis + 1 < accesses.count(); ++axis) {
    if (std::min(typical(accesses.extent(axis)),
                 typical(accesses.points(axis + 1, accesses.count() - 1))) >= many_results) {
      return s.rfactor(own_loops(s, stage)[axis]);
    }
  }
  return {};
}

void narrow_searches(Schedule& s) {
  for (const TensorId id : std::vector(state_of(s).order)) {
    const std::optional<TensorId> extreme = searched_extreme(state_of(s), id);
    if (!extreme) continue;
    const Tensor best = state_of(s).stages[*extreme].tensor;
    const Accesses row(s, best);
    if (row.reduces_along_memory() &&
        typical(row.extent(row.count() - 1)) * size_of(best.dtype()) >= long_row_bytes) {
      s.narrow_search(Tensor(state_of(s).stages[id].tensor));
    }
  }
}

void schedule_nest(Schedule& s, const Nest& nest, const Target& target) {
  const Accesses host(s, nest.host);
  if (host.definition().body) {
    if (!nest.shared_axes.empty()) s.parallel(s.fuse(own_loops(s, nest.host)));
    return;
  }
  if (schedule_transpose(s, nest, target)) return;
  double operations = host.operations(target);
  for (const Tensor& tenant : nest.tenants) operations += Accesses(s, tenant).operations(target);
  const bool parallel = repays_threads(operations) || !as_integers(nest.host.shape());
  const Arrangement arrangement = arrange(s, nest, host, operations, target);
  std::vector<Loop> outer = arrangement.outer;
  const std::vector<Loop>& inner = arrangement.inner;

  std::vector<Loop> order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  std::vector<Loop> rest = own_loops(s, nest.host);
  std::erase_if(rest, [&](Loop loop) { return std::ranges::count(order, loop.id, &Loop::id) > 0; });
  std::optional<Loop> home = order.empty() ? std::nullopt : std::optional(order.back());
  order.insert(order.end(), rest.begin(), rest.end());
  s.reorder(order);
  unroll_window(s, nest.host, host);
  if (parallel && !outer.empty()) {
    const auto first = outer.begin() + arrangement.first_in_task();
    const auto [piece, in_task] =
        s.split(s.fuse({first, outer.end()}),
                decide_size("iterations in a task", per_task(arrangement.operations), 1 << 20));
    outer.erase(first, outer.end());
    outer.push_back(piece);
    s.parallel(s.fuse(outer));
    if (inner.empty()) home = in_task;
  }
  for (const Tensor& tenant : nest.tenants) {
    if (home) s.compute_at(tenant, *home);
    vectorize_stage(s, tenant, target);
  }
  if (home) prefetch_rows(s, nest, *home, target);
}

void schedule_whole(Schedule& s, const std::vector<Tensor>& stages, const Target& target) {
  for (const Tensor& stage : stages) {
    if (stage.defined() && !te::is_input(stage)) schedule_nest(s, nest_of(s, stage), target);
  }
}

}  // namespace tw::cpu
