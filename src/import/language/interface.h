// What the graph of every language model takes and gives. docs/language.md describes it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "import/inputs.h"

namespace tw::language {

class Interface {
 public:
  /// Each of `caches` is state, and has one size that is named "past".
  Interface(Composer& composer, const std::vector<DeclaredInput>& caches, std::int64_t context,
            const ImportOptions& options);

  const Term& input(const std::string& name) const { return inputs_.at(name); }
  const Term& positions() const { return positions_; }  ///< Of the new tokens.
  const Expr& length() const { return length_; }        ///< With the new tokens.

  /// The run fails at one that is not in the vocabulary.
  Term tokens(std::int64_t vocabulary) const;

  void set_next(const std::string& cache, const Term& next);
  Graph finish(const Term& logits);

 private:
  Composer& composer_;
  const ImportOptions& options_;
  std::map<std::string, Term> inputs_;
  Term positions_;
  Expr length_;
  std::vector<std::pair<std::string, Term>> outputs_;
  std::vector<StateTensor> state_;
};

}  // namespace tw::language
