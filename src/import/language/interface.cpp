#include "import/language/interface.h"

#include <algorithm>

#include "import/pair_state.h"
#include "ops/terms.h"

namespace tw::language {

Interface::Interface(Composer& composer, const std::vector<DeclaredInput>& caches,
                     std::int64_t context, const ImportOptions& options)
    : composer_(composer), options_(options) {
  std::vector<DeclaredInput> inputs{{"tokens", DType::Int32, std::vector<Dim>{"n"}},
                                    {"wanted", DType::Int32, std::vector<Dim>{"k"}}};
  inputs.insert(inputs.end(), caches.begin(), caches.end());
  inputs_ = declare_inputs(composer, inputs, {}, options);
  const std::vector<Dim>& sizes = caches.at(0).shape.value();
  const Expr past =
      input(caches[0].name).size(std::ranges::find(sizes, Dim("past")) - sizes.begin());
  const Expr count = input("tokens").size(0);
  length_ = past + count;
  composer.require(length_ <= context,
                   "{} tokens after {} earlier ones do not fit in the model's context of {}",
                   {count, past, context});
  composer.set_source("positions");
  positions_ = iota(composer, count) + past;
}

Term Interface::look_up(const Term& table) const {
  // A negative token must not count from the end.
  const Term& tokens = input("tokens");
  return gather(table, where(tokens < 0, table.size(0), tokens), 0);
}

void Interface::set_next(const std::string& cache, const Term& next) {
  outputs_.emplace_back("next." + cache, next);
  state_.push_back({cache, outputs_.back().first});
}

Graph Interface::finish(const Term& logits) {
  outputs_.emplace(outputs_.begin(), "logits", logits);
  Graph graph = composer_.finish(outputs_);
  for (const StateTensor& state : state_) graph.add_state(state);
  return pair_state(std::move(graph), options_);
}

}  // namespace tw::language
