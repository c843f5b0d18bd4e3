// Pools regions of an image into bins, from samples between its pixels.
#include "ops/roi_align.h"

#include <array>

#include "ir/index_check.h"
#include "ops/family.h"
#include "ops/ranking.h"

namespace tw {
namespace {

/// Along one axis of one bin. It bounds the time that a wild region can take.
constexpr std::int64_t max_samples = 4096;

/// More samples than this are summed row by row, which keeps each sum short.
constexpr std::int64_t max_short_sum = 256;

/// On a CPU: enough to repay the arithmetic of a sample, while the rows that a bin reads from so
/// many planes still fit the first-level cache.
constexpr std::int64_t strip_channels = 64;

/// The two pixels around a sample, and their weights.
struct Neighbours {
  std::array<Expr, 2> index, weight;
};

/// One axis of the bins of one region.
class BinAxis {
 public:
  Expr samples;

  BinAxis(te::Builder& builder, const OpCall& call, int axis)
      : builder_(builder), size_(call.inputs[0].shape()[axis + 2]) {
    const bool half_pixel = call.attrs.integer("half_pixel") != 0;
    const auto corner = [&](int column) {
      return call.inputs[1](builder.axes()[0], column) * call.attrs.real("scale") -
             (half_pixel ? 0.5 : 0.0);
    };
    const Expr span = corner(3 - axis) - corner(1 - axis);
    const Expr whole = builder.let(half_pixel ? span : max(span, 1));
    const std::int64_t bins = positive_integers_of(call, "bins", 2)[axis];
    length_ = builder.let(whole / bins);
    start_ = builder.let(corner(1 - axis));
    const std::int64_t fixed = call.attrs.integer("samples");
    const Expr wanted = fixed > 0 ? real(fixed) : max(ceil(length_), 0);
    const Expr count =
        cast(DType::Int64, require(wanted <= max_samples, wanted, "a region is too large"));
    samples = fixed > 0 && fixed <= max_samples ? Expr(fixed) : builder.let(count);
  }

  /// A sample more than one pixel outside the image has no weight.
  Neighbours neighbours(const Expr& bin, const Expr& sample) const {
    const Expr at =
        builder_.let(start_ + real(bin) * length_ + (real(sample) + 0.5) * length_ / real(samples));
    const Expr inside = (at >= -1) & (at <= real(size_));
    const Expr held = builder_.let(select(inside, clamp(at, 0, real(size_ - 1)), 0));
    const Expr low = builder_.let(clamp(cast(DType::Int64, held), 0, size_ - 1));
    const Expr fraction = held - real(low);
    return {{low, min(low + 1, size_ - 1)}, {select(inside, 1 - fraction, 0), fraction}};
  }

 private:
  Expr real(const Expr& value) const { return cast(length_.dtype(), value); }

  te::Builder& builder_;
  Expr size_, length_, start_;
};

/// Takes images [N, C, H, W], regions [R, 4] as (x0, y0, x1, y1), and the image of each region.
/// "max" takes the largest weighted pixel, as ONNX does.
Tensors roi_align(OpCall& call, std::int64_t strip) {
  call.expect_inputs(3);
  const Tensor& x = call.inputs[0];
  const Tensor& regions = call.inputs[1];
  const Tensor& images = call.inputs[2];
  expect_rank(x, 4, "the input");
  expect_rank(regions, 2, "the regions");
  expect_rank(images, 1, "the batch indices");
  expect_float(x);
  expect_same_dtype(x, regions);
  const bool averages = choice_of(call, "kind", {"average", "max"}) == "average";
  const Ints bins = positive_integers_of(call, "bins", 2);
  const Expr& count = images.shape()[0];
  call.require((regions.shape()[0] == count) & (regions.shape()[1] == 4),
               "the regions need the shape [{}, 4]", {count});
  call.require((count == 0) | (x.shape()[0] * x.shape()[2] * x.shape()[3] > 0),
               "the image is empty");

  const Expr& channels = x.shape()[1];
  te::Builder builder({count, ceil_div(channels, strip), bins[0]});
  const Indices& at = builder.axes();
  const Tensor result = builder.output({count, channels, bins[0], bins[1]}, x.dtype(), "roi_align");
  const Expr given = cast(DType::Int64, images(at[0]));
  const Expr image =
      builder.let(require_index((given >= 0) & (given < x.shape()[0]), given, given, x.shape()[0]));
  const BinAxis rows(builder, call, 0);
  const BinAxis columns(builder, call, 1);
  const Expr samples = rows.samples * columns.samples;
  const bool is_long_sum = averages && as_integer(samples).value_or(max_samples) > max_short_sum;
  const Expr first = at[1] * strip;
  const auto each_channel = [&](const std::function<void(const Expr&)>& body) {
    if (strip == 1) return body(0);
    independent_loop(builder, min(channels - first, strip), body);
  };
  const auto new_total = [&] {
    Tensor total = builder.local({strip}, x.dtype(), "total");
    each_channel([&](const Expr& c) {
      builder.store(total, {c}, averages ? constant(x.dtype(), 0.0) : lowest(x.dtype()));
    });
    return total;
  };
  const auto combine = [&](const Expr& a, const Expr& b) { return averages ? a + b : max(a, b); };
  const auto take = [&](const Tensor& total, const ExprFunction& term) {
    each_channel([&](const Expr& c) { builder.store(total, {c}, combine(total(c), term(c))); });
  };
  const auto take_sample = [&](const Tensor& total, const Neighbours& row,
                               const Neighbours& column) {
    take(total, [&](const Expr& c) {
      Expr value;
      for (int corner = 0; corner < 4; ++corner) {
        const Expr share = row.weight[corner / 2] * column.weight[corner % 2] *
                           x(image, first + c, row.index[corner / 2], column.index[corner % 2]);
        value = corner == 0 ? share : combine(value, share);
      }
      return value;
    });
  };
  builder.loop(bins[1], [&](const Expr& bin) {
    const Tensor total = new_total();
    builder.loop(rows.samples, [&](const Expr& i) {
      const Neighbours row = rows.neighbours(at[2], i);
      const Tensor row_total = is_long_sum ? new_total() : total;
      builder.loop(columns.samples,
                   [&](const Expr& j) { take_sample(row_total, row, columns.neighbours(bin, j)); });
      if (is_long_sum) take(total, [&](const Expr& c) { return row_total(c); });
    });
    each_channel([&](const Expr& c) {
      const Expr value = averages ? total(c) * (1 / cast(x.dtype(), samples)) : total(c);
      builder.store(result, {at[0], first + c, at[2], bin}, select(samples == 0, 0, value));
    });
  });
  return builder.finish();
}

}  // namespace

Op roi_align_op(std::int64_t strip) {
  return {"roi_align",
          {{"kind", "average"},
           {"bins", Ints{1, 1}},
           {"samples", 0},
           {"scale", 1.0},
           {"half_pixel", 1}},
          [strip](OpCall& call) { return roi_align(call, strip); }};
}

std::vector<Op> roi_ops() { return {roi_align_op(strip_channels)}; }

}  // namespace tw
