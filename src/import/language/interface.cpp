#include "import/language/interface.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/pair_state.h"
#include "ops/terms.h"
#include "tilewright/te.h"

namespace tw::language {
namespace {

/// A look-up would count a negative token from the end.
std::vector<Tensor> check_tokens(OpCall& call) {
  const Tensor& tokens = call.inputs[0];
  const std::int64_t size = call.attrs.integer("vocabulary");
  const auto checked = [&](const Indices& i) {
    return require((tokens(i) >= 0) & (tokens(i) < size), tokens(i),
                   fmt::format("a token is out of range: the vocabulary has {}", size));
  };
  return {te::compute(tokens.shape(), checked, "tokens")};
}

}  // namespace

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

Term Interface::tokens(std::int64_t vocabulary) const {
  static const OpRef op =
      std::make_shared<Op>(Op{"check_tokens", {{"vocabulary", 0}}, check_tokens});
  composer_.set_source("tokens");
  return composer_.apply(op, {input("tokens")}, {{"vocabulary", vocabulary}})[0];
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
