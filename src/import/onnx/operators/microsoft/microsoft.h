// ONNX Runtime's own operators, which its optimizer, its quantizers and GenAI write. Where their
// documentation is silent, they mean what its kernels for a CPU compute.
#pragma once

#include "import/onnx/operators.h"

namespace tw::onnx {

Operators microsoft_operators();

/// What to do about an operator that is not supported, if it is one of ONNX Runtime's.
std::string_view advice_on(std::string_view qualified_type);

// One function a file of this folder.
Operators blocked_weight_operators();
Operators decoder_operators();
Operators expert_operators();
Operators fused_norm_operators();
Operators fused_operators();
Operators multi_head_operators();

/// Converts the node as if it were the operator `name`.
Terms convert_as(std::string_view name, Call& call);

/// Throws `Unsupported` if the node gives the attribute another value.
void expect_default(Call& call, std::string_view name, std::int64_t value);

/// Throws `Unsupported` if the node has the input.
void expect_absent(Call& call, int position, std::string_view name);

/// The bits of a packed weight, which are 2, 4 or 8.
int bits_of(Call& call, std::string_view name, int fallback = 4);

/// The zero point of packed weights that have none.
Term middle_level(Composer& composer, int bits);

/// The scale of attention's scores, unless it is left out or 0.
std::optional<double> scale_of(Call& call);

/// A layer norm along the last axis, or an RMS norm without `center`.
Term normalize_rows(const Term& x, const Term& scale, double epsilon, bool center);

/// Adds a vector along the last axis, if there is one.
Term add_to_rows(const Term& x, const Term& bias);

/// The input at `position` as real numbers, with one scale and zero point or one for each column.
Term dequantized_input(Call& call, int position, int scale_at, int zero_at);

}  // namespace tw::onnx
