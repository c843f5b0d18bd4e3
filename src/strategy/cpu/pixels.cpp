#include "strategy/cpu/pixels.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "lower/lower.h"
#include "schedule/decisions.h"
#include "strategy/cpu/stencil.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t max_colours = 8;
constexpr std::int64_t min_pixels = 16;

/// Lanes that spread over this many vectors are still loaded together.
constexpr std::int64_t max_spread = 4;

/// After how many steps along `axis` the offsets move alike again; 0 if they never do.
std::int64_t period_of(const std::vector<Expr>& offsets, const Expr& axis) {
  std::int64_t period = 1;
  for (const Expr& offset : offsets) {
    visit(offset, [&](const Expr& node) {
      const bool divides = node->kind == Kind::Div || node->kind == Kind::Mod;
      if ((!divides && node->kind != Kind::Cast) || !uses(node, axis)) return;
      const std::int64_t divisor = divides ? as_integer(node->args[1]).value_or(0) : 0;
      const bool is_small = divisor > 0 && divisor <= max_lanes && period <= max_lanes;
      // A large modulus wraps around at the border.
      if (is_small || node->kind != Kind::Mod) period = is_small ? std::lcm(period, divisor) : 0;
    });
  }
  return period;
}

/// How far an offset moves between two points of an axis.
std::int64_t distance(const Expr& offset, const Expr& axis, std::int64_t from, std::int64_t to) {
  const auto at = [&](std::int64_t index) {
    return transform(offset, [&](const Expr& node) {
      if (node->kind != Kind::Var) return node;
      if (same(node, axis)) return integer(node.dtype(), index);
      const Expr& extent = node->extent;
      return cast(node.dtype(),
                  extent.defined() ? with_symbols_at(extent, sample_size) / 2 : sample_size);
    });
  };
  return std::abs(as_integer(at(to) - at(from)).value_or(sample_size));
}

/// Whether the colours share so much work, or differ so much, that this repays their shuffles.
bool is_cheaper_apart(const Definition& definition, const Expr& colour, std::int64_t colours) {
  Expr all = substitute(definition.value, {{colour, 0}});
  for (std::int64_t c = 1; c < colours; ++c)
    all = max(all, substitute(definition.value, {{colour, c}}));
  return count_operations(all) + 3 * colours < colours * count_operations(definition.value);
}

}  // namespace

std::optional<Pixels> find_pixels(const Accesses& stage, const Target& target) {
  const Definition& definition = stage.definition();
  const int last = stage.last_axis(0, stage.rank());
  if (definition.body || last == none) return {};
  const std::int64_t lanes = stage.lanes(target);
  Pixels pixels{last, last};
  if (const auto n = as_integer(stage.extent(last)); n > 0 && n <= std::min(max_colours, lanes / 2))
    pixels = {stage.last_axis(0, last), last, 0, *n};
  if (pixels.axis == none || typical(stage.extent(pixels.axis)) < min_pixels) return {};
  const Expr& x = definition.axes[pixels.axis];
  const Expr& colour = definition.axes[last];
  const std::int64_t period = period_of(stage.offsets(), x);
  if (period == 0) return {};
  pixels.count = period >> std::countr_zero<std::uint64_t>(period);
  const std::int64_t colours = pixels.colours;
  const bool is_dense = distance(stage.stored_at(), x, 0, 1) == colours &&
                        distance(stage.stored_at(), colour, 0, 1) == 1;
  if (pixels.count * colours == 1 || pixels.count * colours > max_lanes || !is_dense ||
      stage.reduces_along_memory() || stage.reads_chosen_rows(last)) {
    return {};
  }

  bool can_join = true;
  bool can_part = colours > 1 && !definition.reduction && is_constant(definition.where, 1);
  const std::int64_t middle = with_symbols_at(x->extent, sample_size) / 2;
  for (const Expr& offset : stage.offsets()) {
    const std::int64_t step = distance(offset, x, middle, middle + period);
    can_join = can_join && step <= max_spread * period * colours &&
               distance(offset, colour, 0, colours - 1) <= max_spread * max_colours;
    can_part = can_part && step <= max_spread * period;
  }
  if (!can_join && !can_part) return {};
  pixels.are_apart =
      can_part &&
      (!can_join || decide("colours apart", is_cheaper_apart(definition, colour, colours)));
  const std::int64_t most = std::min((pixels.are_apart ? pixels.count * lanes : 4 * lanes) *
                                         decide("vectors of pixels", 1, {1, 2, 4}),
                                     max_lanes);
  while (2 * pixels.count * (pixels.are_apart ? 1 : colours) <= most) pixels.count *= 2;
  return pixels;
}

Loop vectorize_pixels(Schedule& s, const Tensor& stage, const std::vector<Loop>& loops,
                      const Pixels& pixels) {
  const auto [vector, pixel] = s.split(loops[pixels.axis], pixels.count);
  if (pixels.are_apart) {
    s.vectorize(pixel);
    s.unroll(loops[pixels.last]);
    return vector;
  }
  std::vector<Loop> within(loops.begin() + pixels.axis, loops.begin() + pixels.last + 1);
  within[0] = pixel;
  const Loop lane = s.fuse(within);
  std::vector<Loop> order = own_loops(s, stage);
  const auto place = std::ranges::find(order, lane.id, &Loop::id);
  std::rotate(place, place + 1, order.end());
  s.reorder(order);
  s.vectorize(lane);
  return vector;
}

}  // namespace tw::cpu
