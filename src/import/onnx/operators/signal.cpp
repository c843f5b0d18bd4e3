// Fourier transforms, as products with their matrices, and the windows that go with them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/onnx/operators.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

/// Up to here, one product runs faster than two smaller ones with their transpositions.
constexpr std::int64_t longest_direct = 512;

/// The cosines and sines [rows, columns, 1] of the powers of a root of unity.
std::pair<Term, Term> roots(Composer& composer, DType type, const Expr& rows, const Expr& columns,
                            const Expr& length, bool inverse) {
  const Term phases = unsqueeze(iota(composer, rows), 1) * iota(composer, columns) % length;
  const Term angles =
      unsqueeze(cast(DType::Float64, phases) * (inverse ? turn : -turn) / length, 2);
  return {cast(type, cos(angles)), cast(type, sin(angles))};
}

/// The length of the first of two shorter transforms that make up a long one, or else 1.
std::int64_t first_factor(const Expr& length) {
  const std::int64_t known = as_integer(simplify(length)).value_or(1);
  if (known <= longest_direct) return 1;
  auto factor = std::min(static_cast<std::int64_t>(std::sqrt(known)), longest_direct);
  while (known % factor != 0) --factor;
  return factor;
}

/// Multiplies the complex `x` [signals, rows, columns, 2] by the roots of its rows times columns.
Term twiddle(const Term& x, bool inverse) {
  const auto [cosines, sines] =
      roots(x.composer(), x.dtype(), x.size(1), x.size(2), x.size(1) * x.size(2), inverse);
  return slice(x, 3, 0, 1) * concat({cosines, sines}, 2) +
         slice(x, 3, 1, 1) * concat({-sines, cosines}, 2);
}

Term across(const Term& x) { return transpose(x, {0, 2, 1, 3}); }

Term fourier(const Term& x, const Expr& length, const Expr& bins, bool inverse);

/// Cooley and Tukey's step, on `x` [signals, first, second, 1 or 2].
Term fourier_in_two_steps(const Term& x, bool inverse) {
  const Expr first = x.size(1);
  const Expr second = x.size(2);
  const Term turned = twiddle(fourier(across(x), first, first, inverse), inverse);
  return across(fourier(across(turned), second, second, inverse));
}

/// Transforms `x` [..., samples, 1 or 2] with period `length`, and keeps the first `bins`.
Term fourier(const Term& x, const Expr& length, const Expr& bins, bool inverse) {
  Composer& composer = x.composer();
  const std::int64_t parts = composer.fixed("the last size of the signal", x.size(-1));
  if (parts != 1 && parts != 2) throw InvalidModel("the last size of the signal must be 1 or 2");
  composer.require(length > 0, "the length {} of the transform is not positive", {length});
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  if (const std::int64_t first = first_factor(length); first > 1) {
    const Term whole = pad(x, -2, 0, length - x.size(-2));
    const Term y = fourier_in_two_steps(
        reshape(whole, {product(batch), first, length / first, parts}), inverse);
    return slice(reshape(y, joined(batch, {length, 2})), -2, 0, bins);
  }
  const auto [cosines, sines] = roots(composer, x.dtype(), x.size(-2), bins, length, inverse);
  // The matrix has the axes [sample, part, bin, part].
  Terms rows = {unsqueeze(concat({cosines, sines}, 2), 1)};
  if (parts == 2) rows.push_back(unsqueeze(concat({-sines, cosines}, 2), 1));
  const Expr depth = x.size(-2) * parts;
  const Term y =
      matmul(reshape(x, {product(batch), depth}), reshape(concat(rows, 1), {depth, bins * 2}));
  return reshape(inverse ? y / length : y, joined(batch, {bins, 2}));
}

/// All bins. A complex signal that one product could take is first folded by a butterfly, which
/// halves the multiplications. A real one would turn complex by that, and gain nothing.
Term whole_spectrum(const Term& x, const Expr& length, bool inverse) {
  const std::int64_t known = as_integer(simplify(length)).value_or(1);
  if (known <= 0 || known % 2 != 0 || known > longest_direct || !can_prove(x.size(-1) == 2))
    return fourier(x, length, length, inverse);
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const std::int64_t half = known / 2;
  const Term halves = reshape(pad(x, -2, 0, length - x.size(-2)), {product(batch), 2, half, 2});
  const Term low = slice(halves, 1, 0, 1);
  const Term high = slice(halves, 1, 1, 1);
  const Term folded = twiddle(concat({low + high, low - high}, 1), inverse);
  const Term y = across(fourier(folded, half, half, inverse));
  return reshape(inverse ? y / 2 : y, joined(batch, {length, 2}));
}

Terms dft(Call& call) {
  const Term given = call.optional_input(2);
  const std::int64_t listed = given.defined() ? call.fixed_integers(call.one(given), "the axis")[0]
                                              : call.integer("axis", call.opset < 20 ? 1 : -2);
  const int axis = resolve_axis(listed, call.input(0).rank());
  if (axis == call.input(0).rank() - 1) throw InvalidModel("the last axis holds the complex parts");
  const Term x = move_axis(call.input(0), axis, -2);
  const bool inverse = call.flag("inverse");
  const bool onesided = call.flag("onesided");
  const bool to_real = inverse && onesided;
  const Term wanted = call.optional_input(1);
  const Expr length = wanted.defined() ? call.read_one(wanted)
                      : to_real        ? 2 * (x.size(-2) - 1)
                                       : x.size(-2);
  const Expr half = length / 2 + 1;
  const Term used = slice(x, -2, 0, max(min(x.size(-2), to_real ? half : length), 0));
  if (!onesided) return {move_axis(whole_spectrum(used, length, inverse), -2, axis)};
  if (!to_real) return {move_axis(fourier(used, length, half, false), -2, axis)};
  // Every bin but the first and the middle one also stands for its conjugate.
  const Term bins = unsqueeze(iota(call.composer, used.size(-2)), 1);
  const Term doubled = where(equal(bins, 0) | equal(bins * 2, length), used, used * 2);
  return {move_axis(slice(fourier(doubled, length, length, true), -1, 0, 1), -2, axis)};
}

Terms stft(Call& call) {
  Composer& composer = call.composer;
  const Term given = call.input(0);
  const Term signal = given.rank() == 2 ? unsqueeze(given, 2) : ranked(given, 3, "the signal");
  const Expr step = call.read_one(call.input(1));
  const Term window = call.optional_input(2);
  const Term wanted = call.optional_input(3);
  const Expr length = wanted.defined()   ? call.read_one(wanted)
                      : window.defined() ? window.size(0)
                                         : signal.size(1);
  composer.require((step > 0) & (length <= signal.size(1)),
                   "frames of {} samples, {} apart, do not fit a signal of {}",
                   {length, step, signal.size(1)});
  const Term starts = iota(composer, (signal.size(1) - length) / step + 1) * step;
  Term frames = gather(signal, unsqueeze(starts, 1) + iota(composer, length), 1);
  if (window.defined()) frames = frames * reshape(window, {length, 1});
  return {fourier(frames, length, call.flag("onesided", true) ? length / 2 + 1 : length, false)};
}

/// a0 - a1 cos(t) + a2 cos(2 t)
Converter cosine_window(double a0, double a1, double a2) {
  return [=](Call& call) -> Terms {
    const Expr size = call.read_one(call.input(0));
    const Term angles = iota(call.composer, size, DType::Float64) * turn /
                        (call.flag("periodic", true) ? size : size - 1);
    return {cast(call.dtype("output_datatype", DType::Float32),
                 a0 - cos(angles) * a1 + cos(angles * 2) * a2)};
  };
}

/// Triangles whose corners are evenly spaced in log(1 + hertz / 700), and rounded down to bins.
Terms mel_weights(Call& call) {
  Composer& composer = call.composer;
  const Expr filters = call.read_one(call.input(0));
  const Expr length = call.read_one(call.input(1));
  const auto real = [&](int position) {
    return cast(DType::Float64, call.one(call.input(position)));
  };
  const Term low = log(real(3) / 700 + 1);
  const Term high = log(real(4) / 700 + 1);
  const Term mels =
      iota(composer, filters + 2, DType::Float64) * ((high - low) / (filters + 2)) + low;
  const Term corners = floor((exp(mels) - 1) * 700 * (length + 1) / real(2));
  const Term left = slice(corners, 0, 0, filters);
  const Term center = slice(corners, 0, 1, filters);
  const Term right = slice(corners, 0, 2, filters);
  const Term bins = unsqueeze(iota(composer, length / 2 + 1, DType::Float64), 1);
  const Term slope =
      where(bins < center, (bins - left) / (center - left), (right - bins) / (right - center));
  return {cast(call.dtype("output_datatype", DType::Float32),
               where(equal(bins, center), 1, relu(slope)))};
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08)},
      {"DFT", widened(dft),
       "A constant axis. Time and memory are quadratic in a length that is prime or not constant."},
      {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0)},
      {"HannWindow", cosine_window(0.5, 0.5, 0)},
      {"MelWeightMatrix", mel_weights},
      {"STFT", widened(stft), "The same holds for the length of a frame as for DFT."},
  };
}

}  // namespace tw::onnx
