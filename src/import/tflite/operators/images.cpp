// Pooling, resizing, and trading pixels for channels or images.
#include <fmt/format.h>

#include "import/tflite/operators.h"
#include "import/tflite/quantized.h"
#include "import/tflite/schema.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Term pool_windows(const Call& call, const std::string& kind, const Term& x) {
  const auto& options = options_of<schema::Pool2D>(call.op);
  const Ints window{1, options.window_h(), options.window_w(), 1};
  const Ints strides{1, options.stride_h(), options.stride_w(), 1};
  Exprs before(4, 0);
  Exprs after(4, 0);
  for (const int axis : {1, 2}) {
    std::tie(before[axis], after[axis]) =
        window_padding(options.padding(), x.size(axis), window[axis], strides[axis]);
  }
  return call.composer.apply("pool", {ranked(x, 4, "the input")},
                             {{"kind", kind},
                              {"window", window},
                              {"strides", strides},
                              {"pads_before", before},
                              {"pads_after", after}});
}

/// Rounds ties away from zero. In floats this is exact, and unlike integers they divide in vectors.
Term average_levels(const Call& call) {
  const Term& x = call.input(0);
  const Term ones = full(call.composer, DType::Float32, {1, x.size(1), x.size(2), 1}, 1);
  const Term sums = pool_windows(call, "sum", cast(DType::Int32, x));
  return cast(x.dtype(),
              round_to_int32(cast(DType::Float32, sums) / pool_windows(call, "sum", ones)));
}

Term pool(const Call& call, const std::string& kind) {
  const Activation activation = to_activation(options_of<schema::Pool2D>(call.op).activation());
  const Term& x = call.input(0);
  if (kind == "l2") return activate(sqrt(pool_windows(call, "average", x * x)), activation);
  if (is_float(x.dtype())) return activate(pool_windows(call, kind, x), activation);
  Term y = kind == "max" ? pool_windows(call, kind, x) : average_levels(call);
  if (activation == Activation::None) return y;
  const Levels levels = levels_of(call.output_tensor(), activation);
  return clip(y, levels.low, levels.high);
}

Expr real(const Expr& size) { return cast(DType::Float32, size); }

Shape resized_shape(const Call& call) {
  const Term x = ranked(call.input(0), 4, "the input");
  const Exprs sizes = call.sizes(1, 2);
  call.composer.require((sizes[0] > 0) & (sizes[1] > 0), "cannot resize to {} by {}", sizes);
  return {x.size(0), sizes[0], sizes[1], x.size(3)};
}

Term resize_bilinear(const Call& call) {
  const auto& options = options_of<schema::ResizeBilinear>(call.op);
  const Term& x = call.input(0);
  const Shape shape = resized_shape(call);
  Exprs scales(4, real(1));
  for (const int axis : {1, 2}) {
    const Expr corner = options.aligns_corners() ? min(shape[axis] - 1, 1) : Expr(0);
    const Expr from = x.size(axis) - corner;
    const Expr to = shape[axis] - corner;
    // Signed integers are sampled at steps that have been rounded to ten bits.
    scales[axis] =
        is_signed(x.dtype()) ? 1024 / real((1024 * from + to / 2) / to) : real(to) / real(from);
  }
  const bool is_real = is_float(x.dtype());
  const Term y = call.composer.apply(
      "resize", {is_real ? x : cast(DType::Float32, x)},
      {{"shape", shape},
       {"scales", scales},
       {"mode", "linear"},
       {"coordinates", options.has_half_pixels() ? "half_pixel" : "asymmetric"}});
  return is_real ? y : cast(x.dtype(), round_to_int32(y));
}

/// The `Float32` nearest to `a / b`, also on a device that divides floats inexactly.
Expr rounded_ratio(const Expr& a, const Expr& b) {
  constexpr std::int64_t one = std::int64_t{1} << 39;
  // A last bit that is set if anything remains keeps the conversion from seeing a false tie.
  const Expr scaled = 2 * (a * one / b) + min(a * one % b, 1);
  return select(a < (1 << 23), real(scaled) * 0x1p-40, real(a) / real(b));
}

/// Whether each multiple of `factor`, times its rounded reciprocal, reaches the whole quotient.
bool has_safe_reciprocal(std::int64_t factor) {
  return (1 - double{1 / static_cast<float>(factor)} * static_cast<double>(factor)) <= 0x1p-25;
}

/// LiteRT multiplies by a rounded ratio, and that rounding decides its ties.
Term resize_nearest(const Call& call) {
  const auto& options = options_of<schema::ResizeNearest>(call.op);
  const bool corners = options.aligns_corners();
  const Shape shape = resized_shape(call);
  Term y = call.input(0);
  for (const int axis : {1, 2}) {
    const Expr size = y.size(axis);
    const Expr factor = simplify(shape[axis] / size);
    if (!corners && as_integer(factor) && can_prove(size * factor == shape[axis]) &&
        (options.has_half_pixels() || has_safe_reciprocal(*as_integer(factor)))) {
      y = call.composer.apply("resize", {y},
                              {{"shape", replaced(y.shape(), axis, shape[axis])},
                               {"scales", replaced(Exprs(4, real(1)), axis, real(factor))},
                               {"coordinates", "asymmetric"},
                               {"rounding", "floor"}});
      continue;
    }
    const Expr corner = corners ? min(shape[axis] - 1, 1) : Expr(0);
    const Term at = (iota(call.composer, shape[axis], DType::Float32) +
                     (options.has_half_pixels() ? 0.5 : 0.0)) *
                    rounded_ratio(size - corner, shape[axis] - corner);
    // Adding a half to the float could be fused with the product, which would then not be rounded.
    const Term index = corners ? (cast(DType::Int32, at * 2) + 1) / 2 : cast(DType::Int32, at);
    y = gather(y, minimum(index, size - 1), axis);
  }
  return y;
}

std::int64_t block_size(std::int64_t size) {
  if (size < 1 || size > INT16_MAX)
    throw InvalidModel(fmt::format("a block has the size {}", size));
  return size;
}

Term space_to_depth(const Call& call) {
  const std::int64_t b = block_size(options_of<schema::SpaceToDepth>(call.op).block_size());
  const Shape s = ranked(call.input(0), 4, "the input").shape();
  const Term blocks = reshape(call.input(0), {s[0], s[1] / b, b, s[2] / b, b, s[3]});
  return reshape(transpose(blocks, {0, 1, 3, 2, 4, 5}), {s[0], s[1] / b, s[2] / b, s[3] * b * b});
}

Term depth_to_space(const Call& call) {
  const std::int64_t b = block_size(options_of<schema::DepthToSpace>(call.op).block_size());
  const Shape s = ranked(call.input(0), 4, "the input").shape();
  const Expr channels = s[3] / (b * b);
  const Term blocks = reshape(call.input(0), {s[0], s[1], s[2], b, b, channels});
  return reshape(transpose(blocks, {0, 1, 3, 2, 4, 5}), {s[0], s[1] * b, s[2] * b, channels});
}

/// An image or a sequence as an image, with its blocks and margins for two axes.
struct Blocks {
  Term x;
  Ints sizes;
  Exprs margins;
  bool is_sequence;

  explicit Blocks(const Call& call)
      : x(call.input(0)), sizes(call.integers(1, "the block")), is_sequence(sizes.size() == 1) {
    if (!is_sequence && sizes.size() != 2) throw InvalidModel("a block has one or two axes");
    margins = call.sizes(2, 2 * std::ssize(sizes));
    x = is_sequence ? unsqueeze(ranked(x, 3, "the input"), 2) : ranked(x, 4, "the input");
    for (const std::int64_t size : sizes) block_size(size);
    sizes.resize(2, 1);
    margins.resize(4, 0);
  }

  Term restored(const Term& y) const { return is_sequence ? squeeze(y, 2) : y; }
};

Term space_to_batch(const Call& call) {
  const Blocks blocks(call);
  const TensorDef& result = call.output_tensor();
  const std::int64_t zero = result.is_quantized() ? result.quantization.zero_point() : 0;
  const Exprs& margins = blocks.margins;
  const Term x =
      pad(pad(blocks.x, 1, margins[0], margins[1], zero), 2, margins[2], margins[3], zero);
  const Ints& b = blocks.sizes;
  const Shape& s = x.shape();
  const Term split = reshape(x, {s[0], s[1] / b[0], b[0], s[2] / b[1], b[1], s[3]});
  return blocks.restored(reshape(transpose(split, {2, 4, 0, 1, 3, 5}),
                                 {s[0] * b[0] * b[1], s[1] / b[0], s[2] / b[1], s[3]}));
}

Term batch_to_space(const Call& call) {
  const Blocks blocks(call);
  const Ints& b = blocks.sizes;
  const Shape& s = blocks.x.shape();
  const Expr batch = s[0] / (b[0] * b[1]);
  const Term split = reshape(blocks.x, {b[0], b[1], batch, s[1], s[2], s[3]});
  Term y = reshape(transpose(split, {2, 3, 0, 4, 1, 5}), {batch, s[1] * b[0], s[2] * b[1], s[3]});
  for (const int axis : {1, 2}) {
    const Expr& before = blocks.margins[2L * axis - 2];
    y = slice(y, axis, before, y.size(axis) - before - blocks.margins[2L * axis - 1]);
  }
  return blocks.restored(y);
}

Term normalize_locally(const Call& call) {
  const auto& options = options_of<schema::LocalResponseNormalization>(call.op);
  const Term x = ranked(call.input(0), 4, "the input");
  const std::int64_t radius = options.radius();
  const Exprs margins{0, 0, 0, radius};
  const Term squares = call.composer.apply("pool", {x * x},
                                           {{"kind", "sum"},
                                            {"window", Ints{1, 1, 1, 2 * radius + 1}},
                                            {"pads_before", margins},
                                            {"pads_after", margins}});
  return x * exp(log(squares * double{options.alpha()} + double{options.bias()}) *
                 -double{options.beta()});
}

}  // namespace

Operators image_operators() {
  return {
      {"AVERAGE_POOL_2D", [](const Call& call) { return pool(call, "average"); }},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"DEPTH_TO_SPACE", depth_to_space},
      {"L2_POOL_2D", [](const Call& call) { return pool(call, "l2"); }},
      {"LOCAL_RESPONSE_NORMALIZATION", normalize_locally},
      {"MAX_POOL_2D", [](const Call& call) { return pool(call, "max"); }},
      {"RESIZE_BILINEAR", resize_bilinear},
      {"RESIZE_NEAREST_NEIGHBOR", resize_nearest},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", space_to_depth},
  };
}

}  // namespace tw::tflite
