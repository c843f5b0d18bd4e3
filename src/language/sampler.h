#pragma once

#include <map>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tilewright/language.h"

namespace tw::language {

/// Throws `InvalidInput`, naming the option, if one is out of its range.
void check_options(const GenerateOptions& options);

/// Chooses tokens. It applies the repetition penalty, the temperature, top-k, top-p and min-p, in
/// that order, and sorts no more of the vocabulary than it keeps.
class Sampler {
 public:
  /// `recommended` has the model's own settings by name.
  Sampler(const GenerateOptions& options, const std::map<std::string, double>& recommended);

  /// `earlier` are the tokens so far. Throws `InvalidModel` if the logits are not numbers.
  Token choose(std::span<float> logits, std::span<const Token> earlier);

 private:
  struct Choice {
    float weight;  ///< At first its logit, and then its probability over the likeliest one's.
    Token token;

    bool operator<(const Choice& other) const {
      return weight < other.weight || (weight == other.weight && token > other.token);
    }
  };

  void penalize(std::span<float> logits, std::span<const Token> earlier) const;
  void keep_top_k(std::span<const float> logits, float least);
  void keep_top_p();
  double total_weight() const;

  double temperature_, top_k_, top_p_, min_p_, penalty_;
  std::mt19937_64 random_;
  std::vector<Choice> choices_;
};

}  // namespace tw::language
