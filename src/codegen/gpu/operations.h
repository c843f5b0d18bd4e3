// The C text of single operations, with the IR's meaning and none of C's undefined behaviour.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ir/facts.h"
#include "target/target.h"

namespace tw::gpu {

/// A C expression.
struct Code {
  enum class Binding : std::uint8_t { Name, Prefix, Product, Sum, Loose };

  std::string text;
  Binding binding = Binding::Name;
  bool narrow = false;  ///< An `Int64` that is held in an `int`.

  /// The text, in parentheses if it binds more loosely than `loosest`.
  std::string within(Binding loosest) const { return binding > loosest ? "(" + text + ")" : text; }
};

/// The type of a value. A 16-bit float is its bits.
std::string c_type(DType type, bool narrow = false);

/// The type of an element in memory, or of a vector of them.
std::string c_element_type(DType type, std::int64_t lanes = 1);

/// Whether an `Int64` certainly fits in an `int`.
bool is_narrow(const Expr& expr, const Facts& facts);

Code c_constant(const Expr& constant);

/// Whether `c_operation` may write an operand twice, which should therefore be a name.
bool repeats_operands(const Expr& expr, const Facts& facts);

/// Any node that is a function of its operands' values alone.
Code c_operation(const Expr& expr, std::span<const Code> operands, const Facts& facts,
                 DeviceKind dialect);

}  // namespace tw::gpu
