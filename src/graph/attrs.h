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

/// A node's attributes. `Graph::add` has checked their names and kinds, and filled in defaults.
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

std::string attr_to_string(const Attr& attr);
bool same(const Attrs& a, const Attrs& b);

}  // namespace tw
