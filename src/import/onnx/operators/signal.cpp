// Fourier transforms, and the windows that go with them.
#include <numbers>

#include "import/fourier.h"
#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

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
  if (!to_real)
    return {move_axis(fourier(used, length, onesided ? half : length, inverse), -2, axis)};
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
      {"DFT", widened(dft), "A constant axis."},
      {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0)},
      {"HannWindow", cosine_window(0.5, 0.5, 0)},
      {"MelWeightMatrix", mel_weights},
      {"STFT", widened(stft)},
  };
}

}  // namespace tw::onnx
