#pragma once

#include <functional>

#include "ir/facts.h"
#include "ir/stmt.h"

namespace tw {

/// Adds the carries of te/long_sums.h to the loops of a sum. Their bodies are not copied, and the
/// totals stay where the schedule put them.
class BlockedSum {
 public:
  /// Puts a statement about one total into loops over all those that are being worked on.
  using ForEach = std::function<Stmt(const Stmt&)>;

  /// Makes memory with an element for each total, and gives the load of the one at hand.
  using MakeArray = std::function<Expr(const std::string& name, DType type)>;

  /// `total` is the load of the one at hand.
  BlockedSum(Expr is_long, Expr total, const MakeArray& make_array);

  /// Takes the loops of the reduction from the inside out, and cuts the one in which a block fills
  /// up. `earlier` is how often the loops around have run this one, and undefined for the
  /// outermost.
  Stmt divide(const Stmt& loop, const Expr& earlier, const Facts& facts, const ForEach& for_each);

  /// All those loops, between the start of the kept parts and their return to the totals.
  Stmt complete(const Stmt& loops, const ForEach& for_each) const;

  /// `body`, with the memory allocated around it.
  Stmt around(const Stmt& body) const;

 private:
  Stmt carry(const Expr& is_first, const Expr& is_last, const ForEach& for_each) const;

  Expr is_long_, total_, kept_, before_, passed_;
  std::int64_t terms_inside_ = 1;  ///< That a total takes in the loops so far.
  bool is_divided_ = false;
  bool is_complete_ = false;  ///< Whether the carries also start and end the kept parts.
};

}  // namespace tw
