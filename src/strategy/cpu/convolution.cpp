// Direct convolution: a product whose rows are output pixels, in one run across the image's rows.
#include <algorithm>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "strategy/cpu/factors.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/product.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

/// With fewer channels, choosing an address for each tap costs more than a padded copy.
constexpr std::int64_t min_channels_to_guard = 16;

/// An element of the input, or zero in the padding. `at` is the image, coordinates and channel.
Expr read_padded(Draft& draft, const Convolution& conv, const Factors& factors, const Indices& at) {
  return factors.data(draft.read(conv.data, at), conv.is_inside(at), at[0]);
}

/// A copy of the input with its padding. It keeps channels in planes if the input does, since a
/// tile reads single numbers and does not care. Where channels do not fill whole words, a tile
/// reads on into the next pixels, so the pixels of a row and their channels are one axis.
class PaddedCopy {
 public:
  PaddedCopy(Draft& draft, const Convolution& conv, const Factors& factors)
      : conv_(conv),
        runs_on_(!can_prove(conv.channels % factors.parts == 0)),
        planar_(factors.parts == 1 && is_planar(draft, conv)) {
    Shape shape{conv.batch};
    for (int axis = 0; axis < conv.rank(); ++axis) {
      shape.push_back(conv.source(axis, conv.output[axis] - 1, conv.window[axis] - 1) +
                      conv.before[axis] + 1);
    }
    if (runs_on_) {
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
    if (runs_on_) {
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
  bool runs_on_;
  bool planar_;
};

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

std::pair<Product, Rows> direct_product(Draft& draft, const Convolution& conv,
                                        const Factors& factors) {
  Product p = conv.as_product();
  const bool padded = conv.reads_padding();
  const bool pointwise = conv.is_pointwise();
  const bool costly = is_costly(draft, factors);
  // Planes lie too far apart for one choice of address to serve all the channels.
  const bool can_guard = typical(conv.channels) >= min_channels_to_guard && !is_planar(draft, conv);
  std::optional<PaddedCopy> copy;
  if (!pointwise && (costly || (padded && !can_guard))) copy.emplace(draft, conv, factors);
  // Where channels do not fill whole words, a row of the window is one run of them.
  if (copy && !can_prove(conv.channels % factors.parts == 0) && conv.groups == 1 &&
      conv.dilations.back() == 1) {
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
             .stages_rows = pointwise && costly}};
  if (copy) rows.preparations.push_back(copy->tensor);
  rows.read = [&draft, &conv, factors, copy, padded, left_at = p.left_at](
                  const Expr& group, const Expr& row, const Indices& k) {
    const Indices at = left_at(group, row, k);
    return copy     ? (*copy)(at)
           : padded ? read_padded(draft, conv, factors, at)
                    : draft.read(conv.data, at);
  };
  return {p, rows};
}

void offer_convolutions(Draft& draft,
                        const std::function<void(std::string, Build, double)>& offer) {
  const Convolution conv(draft.graph(), draft.anchor(draft.anchor_count() - 1));
  if (conv.is_depthwise() && as_integers(conv.window))
    return offer("depthwise", [conv](Draft& own) { return depthwise(own, conv); }, 0);
  const auto direct = [conv](Draft& own) {
    const Factors factors(own, conv.as_product());
    const auto [p, rows] = direct_product(own, conv, factors);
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
