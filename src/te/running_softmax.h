// A running softmax as an ordinary reduction. Its element is a sum of terms, each weighted by
// exp(score - peak), together with that peak: two `Float32` in one `UInt64`. A single term is its
// value, with its score for a peak.
#pragma once

#include <optional>
#include <vector>

#include "te/definition.h"

namespace tw::te {

Expr with_peak(const Expr& peak, const Expr& sum);
Expr peak_of(const Expr& pair);
Expr sum_of(const Expr& pair);

/// Adds two pairs, rescaled to the higher peak. That must not be minus infinity.
Expr join_pairs(const Expr& a, const Expr& b);

/// Joins the pairs along `axes`. The peak of none is the lowest finite number.
Expr join_softmaxes(const Expr& pair, const Indices& axes, const Expr& where = true);

/// The score and the value, if the stage is `join_softmaxes(with_peak(score, value), ...)`.
std::optional<std::vector<Expr>> softmax_term(const Definition& definition);

}  // namespace tw::te
