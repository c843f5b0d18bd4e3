#pragma once

#include <vector>

#include "ir/stmt.h"

namespace tw {

/// A few iterations from all over a nest of loops, to guess what usually holds in it.
class Samples {
 public:
  /// `around` has the loops and the lets, from the outside in.
  explicit Samples(const std::vector<Stmt>& around);

  /// Whether three quarters of the iterations leave none of these indices negative.
  bool mostly_keep(const std::vector<Expr>& margins) const;

 private:
  std::vector<ExprMap<Expr>> points_;
};

}  // namespace tw
