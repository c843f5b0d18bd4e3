// Spectra, and the parts of complex numbers.
#include <numbers>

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

/// The real and imaginary parts of the matrix of a Fourier transform with period `length`.
std::pair<Term, Term> waves(Composer& composer, const Expr& rows, const Expr& columns,
                            const Expr& length) {
  const Term phases = unsqueeze(iota(composer, rows), 1) * iota(composer, columns) % length;
  const Term angles = cast(DType::Float64, phases) * (-2 * std::numbers::pi) / length;
  return {cast(DType::Float32, cos(angles)), cast(DType::Float32, sin(angles))};
}

/// Of the last two axes, which are cut or filled with zeros to the given lengths.
Term real_fourier(const Call& call) {
  const Exprs lengths = call.sizes(1, 2);
  call.composer.require((lengths[0] > 0) & (lengths[1] > 0), "the lengths are {} and {}", lengths);
  Term x = call.input(0);
  for (const int axis : {-2, -1}) x = slice(x, axis, 0, min(x.size(axis), lengths[axis + 2]));
  const auto [cosines, sines] = waves(call.composer, x.size(-1), lengths[1] / 2 + 1, lengths[1]);
  const Term real = matmul(x, cosines);
  const Term imaginary = matmul(x, sines);
  if (is_constant(lengths[0], 1)) return make_complex(real, imaginary);
  const auto [c, s] = waves(call.composer, lengths[0], x.size(-2), lengths[0]);
  return make_complex(matmul(c, real) - matmul(s, imaginary),
                      matmul(c, imaginary) + matmul(s, real));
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
