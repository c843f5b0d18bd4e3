// Direct convolution: a product whose rows are output pixels, in one run across the image's rows.
#include <algorithm>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "ops/lists.h"
#include "strategy/common_layouts.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/packing.h"
#include "strategy/cpu/product.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// With fewer channels, choosing an address for each tap costs more than a padded copy.
constexpr std::int64_t min_channels_to_guard = 16;

/// Skipping the padding repays its tests where this share of the terms or less is left, and where
/// the dilation gives neighbouring pixels the same taps to skip.
constexpr double max_share_to_skip = 0.8;
constexpr std::int64_t min_dilation_to_skip = 4;

/// An element of the input, or zero in the padding. `at` is the image, coordinates and channel.
Expr read_padded(Draft& draft, const Convolution& conv, const Factors& factors, const Indices& at) {
  return factors.data(draft.read(conv.data, at), conv.is_inside(at), at[0]);
}

/// Where channels do not fill whole words, a tile reads on into the next pixels.
bool runs_on(const Convolution& conv, const Factors& factors) {
  return !can_prove(conv.channels % factors.parts == 0);
}

/// A copy of the input with its padding. It keeps a few channels in planes if the input does, since
/// a tile reads single numbers and does not care. `in_rows` makes the pixels of a row and their
/// channels one axis.
class PaddedCopy {
 public:
  PaddedCopy(Draft& draft, const Convolution& conv, const Factors& factors, bool in_rows)
      : conv_(conv),
        in_rows_(in_rows),
        planar_(!in_rows && factors.parts == 1 && typical(depth()) < min_channels_to_guard &&
                is_planar(draft, conv)) {
    Shape shape{conv.batch};
    for (int axis = 0; axis < conv.rank(); ++axis) {
      shape.push_back(conv.source(axis, conv.output[axis] - 1, conv.window[axis] - 1) +
                      conv.before[axis] + 1);
    }
    if (in_rows_) {
      shape.back() = shape.back() * depth() + (factors.parts - 1);
      tensor = te::compute(
          shape, [&](const Indices& at) { return read_run(draft, factors, at); }, "padded");
      return;
    }
    shape.push_back(depth());
    const auto element = [&](Indices at) {
      if (planar_) std::rotate(at.begin() + 1, at.begin() + 2, at.end());
      for (int axis = 0; axis < conv.rank(); ++axis)
        at[axis + 1] = at[axis + 1] - conv.before[axis];
      return read_padded(draft, conv, factors, at);
    };
    tensor = te::compute(stored(shape), element, "padded");
  }

  Expr operator()(Indices at) const {
    for (int axis = 0; axis < conv_.rank(); ++axis)
      at[axis + 1] = at[axis + 1] + conv_.before[axis];
    if (in_rows_) {
      at[conv_.rank()] = at[conv_.rank()] * depth() + at.back();
      at.pop_back();
    }
    return tensor(stored(at));
  }

  Tensor tensor;

 private:
  Expr depth() const { return conv_.channels * conv_.groups; }

  Expr read_run(Draft& draft, const Factors& factors, Indices at) const {
    const Expr place = at.back() - conv_.before.back() * depth();
    Expr inside = (place >= 0) & (place < conv_.input.back() * depth());
    for (int axis = 0; axis + 1 < conv_.rank(); ++axis) {
      at[axis + 1] = at[axis + 1] - conv_.before[axis];
      inside = inside & conv_.is_inside(axis, at[axis + 1]);
    }
    at.back() = place / depth();
    at.push_back(place % depth());
    return factors.data(draft.read(conv_.data, at), inside, at[0]);
  }

  Exprs stored(Exprs list) const {
    if (planar_) std::rotate(list.begin() + 1, list.end() - 1, list.end());
    return list;
  }

  const Convolution& conv_;
  bool in_rows_;
  bool planar_;
};

/// Filters that arrive with each run have all the taps of a channel together. So that a slab reads
/// whole lines of them, the depth becomes pieces of the channels, each with its whole window.
void cut_channels(Draft& draft, const Convolution& conv, Product& p, Rows& rows) {
  const std::int64_t channels = as_integer(conv.channels).value_or(0);
  const std::int64_t taps = typical(product(conv.window));
  const std::int64_t steps = count_fetched_steps(draft.target(), p, false);
  if (draft.is_foldable(conv.weights) || taps == 1 || steps == 0 || channels * taps <= 2 * steps ||
      depth_strides(draft, conv.weights, p).back() == 1)
    return;
  std::int64_t piece = std::min(std::max(steps / taps, min_channels_to_guard), channels);
  while (channels % piece != 0) --piece;
  if (2 * piece < min_channels_to_guard) return;
  p.depth = joined({channels / piece}, replaced(p.depth, conv.rank(), piece));
  const auto whole = [piece](Indices k) {
    k.back() = k[0] * piece + k.back();
    return part(k, 1);
  };
  p.weight_at = [whole, at = p.weight_at](const Expr& group, const Indices& k, const Expr& column) {
    return at(group, whole(k), column);
  };
  for (auto* function : {&rows.read, &rows.counts}) {
    if (!*function) continue;
    *function = [whole, of = *function](const Expr& group, const Expr& row, const Indices& k) {
      return of(group, row, whole(k));
    };
  }
}

}  // namespace

bool is_planar(Draft& draft, const Convolution& conv) {
  bool planar = false;
  const Indices axes = te::axes_of(draft.graph()[conv.data].shape);
  visit(draft.read(conv.data, axes), [&](const Expr& node) {
    if (node->kind != Kind::Load) return;
    const Expr offset = simplify(element_offset(node->tensor, node->args));
    planar = planar || is_constant(linear_stride(offset, axes[conv.rank()]).value_or(0), 1);
  });
  return planar;
}

Tensor stage_input(Draft& draft, const Convolution& conv) {
  return te::compute(
      draft.graph()[conv.data].shape, [&](const Indices& i) { return draft.read(conv.data, i); },
      "staged");
}

double share_computed(const Convolution& conv) {
  const std::optional<Ints> window = as_integers(conv.window);
  if (!window || std::ranges::max(conv.dilations) < min_dilation_to_skip) return 1;
  double share = 1;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    if (conv.rank() == 1 && !as_integer(conv.input[0])) break;  // A signal is long.
    const std::int64_t size = as_integer(conv.input[axis]).value_or(small_side);
    const std::int64_t reach = ((*window)[axis] - 1) * conv.dilations[axis];
    const std::int64_t before = as_integer(conv.before[axis]).value_or(reach / 2);
    const std::int64_t span =
        as_integer(conv.output[axis] * conv.strides[axis]).value_or(size + 2 * before - reach);
    std::int64_t inside = 0;
    for (std::int64_t first = -before; first <= reach - before; first += conv.dilations[axis])
      inside += std::max(std::min(first + span, size) - std::max(first, 0L), 0L);
    if (span > 0)
      share *= static_cast<double>(inside) / static_cast<double>(span * (*window)[axis]);
  }
  return share <= max_share_to_skip ? share : 1;
}

std::pair<Product, Rows> direct_product(Draft& draft, const Convolution& conv,
                                        const Factors& factors) {
  Product p = conv.as_product();
  const bool padded = conv.reads_padding();
  const bool pointwise = conv.is_pointwise();
  const bool is_deep = typical(conv.channels) >= min_channels_to_guard;
  const bool is_plain = factors.parts == 1 && draft.graph()[conv.data].dtype == factors.data_type &&
                        !factors.is_quantized();
  const bool skips = is_plain && is_deep && share_computed(conv) < 1;
  // Planes lie too far apart for the cache, and for one choice of address to serve all channels.
  const bool planar = is_planar(draft, conv);
  const bool costly = is_costly(draft, factors);
  Tensor staged;
  if (is_plain && is_deep && (planar || (skips && costly))) staged = stage_input(draft, conv);
  std::optional<PaddedCopy> copy;
  const bool joins_row = !pointwise && conv.groups == 1 && conv.dilations.back() == 1 &&
                         common_order(FilterOrder::ByRow, runs_on(conv, factors));
  if (!pointwise && !staged.defined() && (costly || (padded && (!is_deep || planar))))
    copy.emplace(draft, conv, factors, joins_row || runs_on(conv, factors));
  if (copy && joins_row) {
    p.depth.back() = conv.window.back() * conv.channels;
    p.depth.end()[-2] = 1;
    p.weight_at = [&conv, at = p.weight_at](const Expr& group, Indices k, const Expr& column) {
      std::tie(k.end()[-2], k.back()) =
          std::pair(k.back() / conv.channels, k.back() % conv.channels);
      return at(group, k, column);
    };
  }
  Rows rows{conv.groups > 1 ? "grouped"
            : pointwise     ? "pointwise"
            : copy          ? "padded"
                            : "direct",
            {.row_elements = conv.channels * conv.groups *
                             (pointwise ? Expr(1) : product(to_shape(conv.strides))),
             .scattered = !pointwise || !same(conv.input, conv.output),
             .shares_rows = conv.groups > 1,
             .stages_rows = pointwise && costly && !staged.defined()}};
  if (copy) rows.preparations.push_back(copy->tensor);
  if (staged.defined()) rows.preparations.push_back(staged);
  rows.read = [&draft, &conv, factors, copy, staged, guards = padded && !skips,
               left_at = p.left_at](const Expr& group, const Expr& row, const Indices& k) {
    const Indices at = left_at(group, row, k);
    if (copy) return (*copy)(at);
    const Expr element = staged.defined() ? staged(at) : draft.read(conv.data, at);
    return guards ? factors.data(element, conv.is_inside(at), at[0]) : element;
  };
  if (skips) {
    rows.counts = [&conv, left_at = p.left_at](const Expr& group, const Expr& row,
                                               const Indices& k) {
      return conv.is_inside(left_at(group, row, k));
    };
  }
  return {p, rows};
}

void offer_convolutions(Draft& draft,
                        const std::function<void(std::string, Build, double)>& offer) {
  const Convolution conv(draft.graph(), draft.anchor(draft.anchor_count() - 1));
  if (conv.is_depthwise() && as_integers(conv.window))
    return offer("depthwise", [conv](Draft& own) { return depthwise(own, conv); }, 0);
  if (has_few_filters(draft, conv))
    return offer("few filters", [conv](Draft& own) { return few_filters(own, conv); }, 0);
  const auto direct = [conv](Draft& own) {
    const Factors factors(own, conv.as_product());
    auto [p, rows] = direct_product(own, conv, factors);
    if (factors.parts == 1) cut_channels(own, conv, p, rows);
    return tiled_product(own, p, rows, factors);
  };
  std::vector<Offer> offers = winograd_offers(draft, conv);
  offers.insert(offers.begin(), {"direct", direct, offers.empty() ? 0.0 : 1.0});
  // Tuning compares results, so it cannot choose between one that is rounded and one that is not.
  if (const Factors factors(draft, conv.as_product()); factors.rounds()) {
    offers[0].cost /= factors.rate();
    offers = {*std::ranges::min_element(offers, {}, &Offer::cost)};
  }
  for (const auto& [name, build, cost] : offers) offer(name, build, cost);
}

}  // namespace tw::cpu
