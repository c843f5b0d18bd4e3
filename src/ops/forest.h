// Ensembles of decision trees.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ops/terms.h"

namespace tw {

/// A node is named by the number of a branch, or by the complement `~n` of the number of a leaf.
/// Several branches may lead to one node.
struct Forest {
  /// How a row's element compares with a threshold.
  enum Outcome : std::uint8_t { Missing, Greater, Less, Equal };

  struct Branch {
    std::int64_t column = 0;
    double threshold = 0;
    std::array<std::int64_t, 4> next{};  ///< By `Outcome`.
  };

  struct Vote {
    std::int64_t target = 0;
    double weight = 0;
  };

  std::vector<Branch> branches;
  std::vector<std::vector<Vote>> leaves;
  Ints roots;
  std::int64_t targets = 1;
};

/// Both are rows by targets.
struct Tally {
  Term totals;  ///< Zero where there was no vote.
  Term voted;
};

/// Sends each row of `x`, which is `Float32` or `Float64`, down every tree, and takes the "sum",
/// "min" or "max" of the votes. Throws `InvalidModel` if the forest is malformed.
Tally tally_votes(const Term& x, const Forest& forest, const std::string& kind);

}  // namespace tw
