// What the files that implement `Composer` share.
#pragma once

#include <map>

#include "ir/facts.h"
#include "ops/composer.h"

namespace tw {

struct OpenGraph {
  Composer* composer = nullptr;
  OpenGraph* parent = nullptr;
  Graph graph;
  Facts facts;
  std::size_t nodes_learnt = 0;    ///< The checks among this many nodes are in `facts`.
  std::vector<ValueId> arguments;  ///< For each input, the parent's value.
  std::map<std::pair<const OpenGraph*, ValueId>, ValueId> captured;
  std::map<ValueId, Exprs> symbols_read;
};

/// Keeps an inner graph open inside the current one for as long as it lives.
class Composer::Nested {
 public:
  explicit Nested(Composer& composer);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested();

  /// Adds an input that stands for a value of the enclosing graph.
  Term parameter(ValueId argument, TensorType type);

  InnerGraph close(const Terms& outputs);

 private:
  Composer& composer_;
  std::vector<std::string> sources_;
};

}  // namespace tw
