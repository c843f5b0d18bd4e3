// Spectra, and the parts of complex numbers.
#include "import/fourier.h"
#include "import/tflite/operators.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

Term reinterpret(DType type, const Term& x) {
  return elementwise("bitcast", {x}, {{"dtype", type}});
}

/// The real part is number 0, and the imaginary part number 1.
Term complex_part(const Call& call, int number) {
  if (!call.input_tensor(0).is_complex()) throw InvalidModel("the input must be complex");
  const Term bits = elementwise("shift_right", {call.input(0), 32 * number});
  return reinterpret(DType::Float32, cast(DType::UInt32, bits));
}

Term make_complex(const Term& real, const Term& imaginary) {
  const auto bits = [](const Term& x) {
    return cast(DType::UInt64, reinterpret(DType::UInt32, x));
  };
  return bits(real) | elementwise("shift_left", {bits(imaginary), 32});
}

Term magnitude(const Call& call) {
  const Term real = complex_part(call, 0);
  const Term imaginary = complex_part(call, 1);
  return sqrt(real * real + imaginary * imaginary);
}

/// Of the last two axes, which are cut or filled with zeros to the given lengths.
Term real_fourier(const Call& call) {
  const Exprs lengths = call.sizes(1, 2);
  call.composer.require((lengths[0] > 0) & (lengths[1] > 0), "the lengths are {} and {}", lengths);
  Term x = call.input(0);
  for (const int axis : {-2, -1}) x = slice(x, axis, 0, min(x.size(axis), lengths[axis + 2]));
  Term y = fourier(unsqueeze(x, -1), lengths[1], lengths[1] / 2 + 1, false);
  if (!is_constant(lengths[0], 1))
    y = move_axis(fourier(move_axis(y, -3, -2), lengths[0], lengths[0], false), -2, -3);
  return make_complex(take(y, -1, 0), take(y, -1, 1));
}

}  // namespace

Operators signal_operators() {
  return {
      {"COMPLEX_ABS", magnitude},
      {"IMAG", [](const Call& call) { return complex_part(call, 1); }},
      {"REAL", [](const Call& call) { return complex_part(call, 0); }},
      {"RFFT2D", real_fourier},
  };
}

}  // namespace tw::tflite
