#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/expr.h"

namespace tw {

using Ints = std::vector<std::int64_t>;
using Reals = std::vector<double>;
using Exprs = std::vector<Expr>;
using Attr = std::variant<std::int64_t, double, std::string, DType, Ints, Reals, Exprs>;

/// A node's attributes. Each getter throws `InvalidModel` unless there is one of its kind.
class Attrs : public std::map<std::string, Attr> {
 public:
  using map::map;

  std::int64_t integer(const std::string& name) const;
  double real(const std::string& name) const;
  const std::string& text(const std::string& name) const;
  DType dtype(const std::string& name) const;
  const Ints& integers(const std::string& name) const;
  const Reals& reals(const std::string& name) const;
  const Exprs& exprs(const std::string& name) const;
};

}  // namespace tw
