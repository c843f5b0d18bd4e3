#include "strategy/cpu/blocking.h"

#include <algorithm>
#include <bit>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "schedule/decisions.h"
#include "strategy/cpu/loops.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// The width of the tiles that are fastest while the cache is not crowded.
constexpr std::int64_t usual_vectors = 3;

/// With so few rows, one tile takes them all and no weight is read twice.
constexpr std::int64_t few_rows = 8;

/// With fewer steps, adding to the sums in memory would show.
constexpr std::int64_t min_steps = 128;

/// A slab of this many fits the first-level cache.
constexpr std::int64_t short_slab_steps = 160;

/// The operations that could be done while a vector of weights comes from the second-level cache.
/// From memory it is more, but a small model's weights never go there.
constexpr double weight_operations = 3;

/// So few leave half of a large machine idle.
constexpr std::int64_t few_tasks = 8;

/// A shorter stream ends before the hardware has learnt to fetch far ahead in it.
constexpr std::int64_t long_stream_bytes = 32 * 1024L;

/// With these, all the copies that a `PackedBlock` makes stay in the second-level cache.
constexpr std::int64_t packed_block_columns = 512;
constexpr std::int64_t packed_slab_steps = 512;

/// Slabs of one size that have no more than `steps`, and are as few as can be.
Slab cut_depth(const Ints& depth, std::int64_t steps) {
  int axis = static_cast<int>(depth.size()) - 1;
  std::int64_t inner = 1;
  while (axis > 0 && inner * depth[axis] <= steps) inner *= depth[axis--];
  std::int64_t size = std::min(steps / inner, depth[axis]);
  while (depth[axis] % size != 0) --size;
  return {axis, size, size * inner};
}

std::optional<Slab> choose_slab(const Target& target, DType type, const Product& p,
                                std::int64_t fetched_steps) {
  const std::optional<Ints> extents = as_integers(p.depth);
  if (!extents || !is_float(type) || typical(p.rows) <= few_rows) return {};
  const std::int64_t steps = typical(p.steps());
  const std::int64_t step_bytes = std::clamp<std::int64_t>(typical(p.columns) * size_of(type), 1,
                                                           usual_vectors * target.vector_bytes());
  const std::int64_t most = fetched_steps > 0
                                ? 2 * fetched_steps
                                : std::max(panel_budget(target) / step_bytes, 2 * min_steps);
  // Far below that, there is no choice worth measuring.
  if (2 * steps <= most || !decide("slabs", steps > most)) return {};
  // Half of it leaves room for a tile that is wider than usual.
  const std::int64_t wanted = decide_size("steps in a slab", most / 2, steps / 2);
  const Slab slab = cut_depth(*extents, std::max(wanted, min_steps));
  return slab.steps >= min_steps ? std::optional(slab) : std::nullopt;
}

/// The blocks that the cache asks for.
Expr count_blocks(const Target& target, const Product& p, const Traffic& traffic,
                  std::int64_t element_bytes, const Blocking& b) {
  const std::int64_t cache = target.private_cache();
  const std::int64_t row_bytes = typical(traffic.row_elements) * element_bytes;
  const std::int64_t weight_bytes = typical(p.steps() * p.columns) * element_bytes;
  // The cache also holds two panels, and what is written. Small weights stay there, so short
  // blocks cost nothing, and keep the rows in the first level.
  const std::int64_t budget =
      weight_bytes > cache ? std::clamp(streaming_rows * row_bytes, cache / 4, cache / 2)
                           : std::clamp<std::int64_t>(weight_bytes / 2, 16 * 1024L, cache / 4);
  // Slabs of weights stay in the cache even if the rows have to stream past them.
  const std::int64_t rows = std::max(budget / row_bytes, b.slab ? streaming_rows : 1);
  std::int64_t fit = std::max<std::int64_t>(rows / b.tile.rows, 1);
  const Expr tiles = ceil_div(p.rows, b.tile.rows);
  if (!as_integer(p.rows)) fit = decide_size("tiles in a block", fit, typical(tiles));
  // With blocks, every thread reads all the weights. Where those outweigh the rows, it is better
  // that the rows fill the cache, as long as a panel fits beside them.
  const std::int64_t panel_bytes = typical(p.steps()) * b.tile.width() * element_bytes;
  const std::int64_t whole_rows = std::min(weight_bytes - 1, cache - panel_bytes) / row_bytes;
  const Expr blocks = select(p.rows <= whole_rows, 1, max(ceil_div(tiles, fit), 1));
  const std::optional<std::int64_t> count = as_integer(blocks);
  return count ? decide_size("blocks", *count, typical(tiles)) : blocks;
}

}  // namespace

std::int64_t count_fetched_steps(const Target& target, const Product& p, bool wide) {
  if (4 * typical(p.steps() * p.columns) <= panel_budget(target) / 2) return 0;
  // With few rows, packing shows unless it writes to the first-level cache. The rows of wide
  // weights also compete for a few sets of the second.
  if (typical(p.rows) <= (wide ? 2 : 1) * streaming_rows) return short_slab_steps;
  // The cache holds a slab three times: as it came, as it is packed, and the next one.
  return std::max(panel_budget(target) / (8 * target.vector_bytes()), short_slab_steps);
}

Blocking choose_tile(const Target& target, const Product& p, const Traffic& traffic, DType type) {
  const std::optional<Slab> slab = choose_slab(target, type, p, traffic.fetched_steps);
  const std::int64_t steps = typical(p.steps());
  const std::int64_t bytes = steps * size_of(type);
  // Weights that one row reads from memory lie in narrow panels, which `across_panels` joins.
  const bool is_streamed = is_constant(p.rows, 1) && !traffic.packs_weights &&
                           bytes * typical(p.columns) > target.private_cache();
  return {
      best_tile(
          target, type, p.rows, p.columns,
          traffic.scattered || shares_cache_sets(target.machine, bytes), slab ? slab->steps : steps,
          is_streamed ? std::optional(2 * target.vector_bytes() / size_of(type)) : std::nullopt),
      slab};
}

Blocking choose_blocks(const Target& target, const Product& p, const Traffic& traffic, DType type,
                       Blocking b) {
  const Expr tiles = ceil_div(p.rows, b.tile.rows);
  const Expr panels = p.batches * ceil_div(p.columns, b.tile.width());
  // A task that packs a panel keeps it in its cache while all the rows pass.
  const bool is_fetched = traffic.fetched_steps > 0;
  const bool outweigh_rows =
      2 * typical(p.steps() * p.columns) >= typical(p.rows * traffic.row_elements);
  b.own_panels = traffic.packs_weights &&
                 decide("own panels", (is_fetched && outweigh_rows) ||
                                          typical(panels) >= std::min(many_panels, typical(tiles)));
  const Expr least = b.own_panels ? 1 : count_blocks(target, p, traffic, size_of(type), b);
  b.whole_blocks = traffic.stages_rows && !b.own_panels &&
                   decide("stage by block", smallest(least) >= many_panels);
  const bool panels_first =
      b.own_panels ||
      (!b.whole_blocks && decide("panels first", is_constant(least, 1) && !traffic.shares_rows));
  if (!panels_first) b.order = traffic.shares_rows ? Order::BlocksFirst : Order::BatchesFirst;

  // With few rows, most of the time goes to waiting for the weights.
  const auto weights = static_cast<double>(typical(p.batches * p.columns * p.steps()));
  const double each = static_cast<double>(typical(p.rows)) + weight_operations * size_of(type) / 4;
  b.parallel =
      !as_integer(p.flops()) || repays_threads(weights * each / static_cast<double>(b.tile.lanes));
  // Threads that divide the rows each read all the weights, so large ones need rows to repay that.
  const bool rereads = !panels_first && weights * size_of(type) > panel_budget(target) * 2.0;
  Expr repaying = simplify(p.rows / (streaming_rows / 4));
  // As a limit, a power of two leaves fewer threads waiting for the last task.
  if (const auto count = as_integer(repaying))
    repaying = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(*count));
  const Expr most = rereads ? max(least, repaying) : tiles;
  const Expr others = b.whole_blocks ? p.batches : panels;
  const bool is_fixed = !b.parallel || (b.slab && divides_evenly(least * others));
  // Each block of rows would pack its panel again.
  const Expr operations = b.own_panels && is_fetched ? Expr() : p.flops() / (2 * b.tile.lanes);
  b.blocks = is_fixed ? least : count_parts(most, others, least, operations);
  return b;
}

PackedBlock choose_packed_block(const Target& target, const Blocking& b, std::int64_t row_bytes) {
  if (b.own_panels) {
    return {decide_size("rows in a block", packed_block_rows, 8 * packed_block_rows),
            std::max<std::int64_t>(packed_block_columns / b.tile.width(), 1)};
  }
  // With small weights, the rows and their sums take a tenth of the cache, and so outlast the
  // operands and results that pass through it.
  const std::int64_t fit = target.private_cache() / 10 / row_bytes;
  return {decide_size("rows in a block", std::max(fit, streaming_rows), 1 << 14), 0};
}

Slab choose_packed_slab(const Target& target, const Shape& depth, std::int64_t step_bytes) {
  Ints sizes;
  for (const Expr& size : depth) sizes.push_back(as_integer(size).value_or(1 << 20));
  // Half of a narrow panel's slab leaves room in the first-level cache for the rows.
  const bool half_fits = packed_slab_steps * step_bytes <= target.machine.first_cache.bytes();
  const std::int64_t steps = decide_size("steps in a slab", packed_slab_steps / (half_fits ? 2 : 1),
                                         4 * packed_slab_steps);
  Slab slab = cut_depth(sizes, steps);
  if (const std::int64_t inner = slab.steps / slab.size; 2 * slab.steps < steps) {
    slab.size = ceil_div(sizes[slab.axis], ceil_div(sizes[slab.axis] * inner, steps));
    slab.steps = slab.size * inner;
  }
  return slab;
}

std::int64_t count_streams(const Product& p, const Tile& tile, std::int64_t weight_bits) {
  const std::int64_t panels = ceil_div(as_integer(p.columns).value_or(0), tile.width());
  const bool is_short = typical(p.steps()) * tile.width() * weight_bits / 8 < long_stream_bytes;
  // Many rows then fetch a panel for each stream ahead, and the streams are padded to one length.
  const bool are_many = panels >= (panels % memory_streams == 0 ? 8 : 32) * memory_streams;
  return smallest(p.rows) == 1 && is_short && are_many ? memory_streams : 1;
}

Tile across_panels(const Target& target, const Tile& tile) {
  const std::int64_t fit = target.vector_registers() * 3 / 4 / tile.vectors;
  return {1, tile.vectors * std::clamp<std::int64_t>(fit, 1, memory_streams), tile.lanes};
}

Expr leaves_threads_idle(const Product& p, const Tile& tile) {
  const auto tasks = as_integer(simplify(p.batches * ceil_div(p.columns, tile.width())));
  return tasks && *tasks <= few_tasks ? threads() >= std::max(2 * *tasks, few_tasks / 2)
                                      : Expr(false);
}

}  // namespace tw::cpu
