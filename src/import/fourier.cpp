#include "import/fourier.h"

#include <bit>
#include <numbers>

#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// Whether a product with the transform's matrix is faster than the fast transform, which takes
/// four times as long or more where the length is no power of two.
bool is_short(const Expr& length, const Expr& bins, std::int64_t parts) {
  const auto sizes = as_integers(simplify(Exprs{length, bins}));
  if (!sizes || (*sizes)[0] > 512) return false;
  const bool is_power = std::has_single_bit(static_cast<std::uint64_t>((*sizes)[0]));
  return (*sizes)[0] * parts * (*sizes)[1] <= (is_power ? 1 << 15 : 1 << 17);
}

/// The cosines and sines [rows, columns, 1] of the powers of a root of unity.
std::pair<Term, Term> roots(const Term& x, const Expr& rows, const Expr& columns,
                            const Expr& length, bool inverse) {
  constexpr double turn = 2 * std::numbers::pi;
  const Term phases = unsqueeze(iota(x.composer(), rows), 1) * iota(x.composer(), columns) % length;
  const Term angles =
      unsqueeze(cast(DType::Float64, phases) * (inverse ? turn : -turn) / length, 2);
  return {cast(x.dtype(), cos(angles)), cast(x.dtype(), sin(angles))};
}

Term by_matrix(const Term& x, const Expr& length, const Expr& bins, bool inverse) {
  const auto [cosines, sines] = roots(x, x.size(-2), bins, length, inverse);
  // The matrix has the axes [sample, part, bin, part].
  Terms rows = {unsqueeze(concat({cosines, sines}, 2), 1)};
  if (is_constant(x.size(-1), 2)) rows.push_back(unsqueeze(concat({-sines, cosines}, 2), 1));
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const Expr depth = x.size(-2) * x.size(-1);
  const Term y =
      matmul(reshape(x, {product(batch), depth}), reshape(concat(rows, 1), {depth, bins * 2}));
  return reshape(inverse ? y / length : y, joined(batch, {bins, 2}));
}

/// All bins of a complex signal of even length. A butterfly first halves the multiplications. A
/// real signal would turn complex by that, and gain nothing.
Term by_halves(const Term& x, const Expr& length, bool inverse) {
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  const Expr half = simplify(length / 2);
  const Term halves = reshape(pad(x, -2, 0, length - x.size(-2)), {product(batch), 2, half, 2});
  const Term low = slice(halves, 1, 0, 1);
  const Term high = slice(halves, 1, 1, 1);
  const Term folded = concat({low + high, low - high}, 1);
  const auto [cosines, sines] = roots(x, 2, half, length, inverse);
  const Term turned = slice(folded, 3, 0, 1) * concat({cosines, sines}, 2) +
                      slice(folded, 3, 1, 1) * concat({-sines, cosines}, 2);
  const Term y = transpose(by_matrix(turned, half, half, inverse), {0, 2, 1, 3});
  return reshape(inverse ? y / 2 : y, joined(batch, {length, 2}));
}

}  // namespace

Term fourier(const Term& x, const Expr& length, const Expr& bins, bool inverse) {
  Composer& composer = x.composer();
  const std::int64_t parts = composer.fixed("the last size of the signal", x.size(-1));
  if (parts != 1 && parts != 2) throw InvalidModel("the last size of the signal must be 1 or 2");
  composer.require(length > 0, "the length {} of the transform is not positive", {length});
  if (is_short(length, bins, parts)) {
    const bool folds = parts == 2 && can_prove((length % 2 == 0) & (bins == length));
    return folds ? by_halves(x, length, inverse) : by_matrix(x, length, bins, inverse);
  }
  return composer.apply(
      "fourier", {x},
      {{"length", Exprs{length}}, {"bins", Exprs{bins}}, {"inverse", std::int64_t{inverse}}});
}

}  // namespace tw
