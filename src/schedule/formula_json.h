// Factors and conditions as a trace holds them.
#pragma once

#include <nlohmann/json.hpp>
#include <utility>

#include "schedule/steps.h"

namespace tw {

/// Each variable is one of `sizes`, or `threads()`.
nlohmann::json write_formula(const Expr& formula, const std::vector<Expr>& sizes);
Expr read_formula(const nlohmann::json& formula, const std::vector<Expr>& sizes);

template <class Integer>
Integer read_integer(const nlohmann::json& value) {
  const bool fits =
      value.is_number_unsigned()
          ? std::in_range<Integer>(value.get<std::uint64_t>())
          : value.is_number_integer() && std::in_range<Integer>(value.get<std::int64_t>());
  demand(fits, "a number in the trace is not an integer, or is too large");
  return value.get<Integer>();
}

}  // namespace tw
