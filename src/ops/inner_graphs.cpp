// Branches and loops for `Composer`.
#include <fmt/format.h>

#include <algorithm>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "ops/open_graph.h"
#include "ops/terms.h"
#include "tilewright/error.h"

namespace tw {
namespace {

constexpr int max_open_graphs = 64;

}  // namespace

Composer::Nested::Nested(Composer& composer) : composer_(composer), sources_(composer.sources_) {
  if (composer.inner_graphs_.size() > max_open_graphs) {
    throw Unsupported(fmt::format("branches and loops nest more than {} deep", max_open_graphs));
  }
  OpenGraph& parent = composer.current();
  composer.inner_graphs_.push_back(
      std::make_unique<OpenGraph>(OpenGraph{&composer, &parent, {}, parent.facts}));
  composer.current().names = parent.names;
  composer.current().settled = parent.settled;
}

Composer::Nested::~Nested() {
  composer_.inner_graphs_.pop_back();
  composer_.sources_ = std::move(sources_);
}

Term Composer::Nested::parameter(ValueId argument, TensorType type) {
  composer_.current().arguments.push_back(argument);
  return composer_.input({}, std::move(type));
}

InnerGraph Composer::Nested::close(const Terms& outputs) {
  OpenGraph& inner = composer_.current();
  for (const Term& output : outputs) inner.graph.add_output({}, composer_.local(output, inner));
  return {std::move(inner.graph), std::move(inner.arguments)};
}

InnerGraph Composer::inner_graph(const Expr& condition, const std::function<Terms()>& body,
                                 const std::vector<ValueId>& arguments) {
  const OpenGraph& parent = current();
  Nested nested(*this);
  for (const ValueId argument : arguments) {
    current().captured[{&parent, argument}] =
        nested.parameter(argument, parent.graph[argument]).id_;
  }
  assume(condition);
  return nested.close(body());
}

Terms Composer::branch(const Expr& condition, InnerGraph if_true, InnerGraph if_false) {
  Graph& graph = current().graph;
  const bool true_is_longer = if_true.arguments.size() > if_false.arguments.size();
  const std::vector<ValueId> arguments = (true_is_longer ? if_true : if_false).arguments;
  Graph& shorter = (true_is_longer ? if_false : if_true).graph;
  while (shorter.inputs().size() < arguments.size()) {
    shorter.add_input({}, graph[arguments[shorter.inputs().size()]]);
  }
  std::map<std::size_t, ValueId> unchanged;
  for (std::size_t i = 0; i < shorter.outputs().size(); ++i) {
    const auto input = handed_on(if_true.graph, i);
    if (input && input == handed_on(if_false.graph, i)) unchanged[i] = arguments[*input];
  }
  std::vector<ValueId> results = add_if(graph, condition, arguments, std::move(if_true.graph),
                                        std::move(if_false.graph), sources_);
  for (const auto& [position, argument] : unchanged) results[position] = argument;
  return terms(results);
}

/// Builds the body with the initial sizes, and again with a symbol for each that turns out to vary.
class Composer::LoopBuilder {
 public:
  LoopBuilder(Composer& composer, const Expr& count, const Terms& initial, const LoopBody& body)
      : composer_(composer), body_(body), user_carried_(initial.size()) {
    spec_.count = count;
    spec_.iteration = size_variable("iteration");
    for (const Term& term : initial) carry(term);
  }

  Terms build() {
    std::optional<InnerGraph> inner;
    while (!inner) {
      inner = attempt();
      for (; carried_.size() < user_carried_ + grown_.size();) start_growing();
    }
    spec_.carried = static_cast<int>(carried_.size());
    spec_.iterations = spec_.count;
    if (!is_constant(spec_.proceed, 1)) {
      spec_.symbols.push_back(spec_.iterations = size_variable("iterations"));
    }
    std::vector<std::size_t> unchanged;
    for (std::size_t i = 0; i < user_carried_; ++i) {
      if (handed_on(inner->graph, i) == i && spec_.appends[i] < 0) unchanged.push_back(i);
    }
    Terms results = composer_.terms(add_loop(composer_.current().graph, spec_, inner->arguments,
                                             std::move(inner->graph), composer_.sources_));
    for (const std::size_t i : unchanged) results[i].id_ = carried_[i].initial;
    Terms ordered(results.begin(), results.begin() + user_carried_);
    auto stacked = results.begin() + spec_.carried;
    for (std::size_t i = 0; ordered.size() < results.size(); ++i) {
      const auto grown = std::ranges::find(grown_, i, &Grown::position);
      ordered.push_back(grown == grown_.end() ? *stacked++
                                              : results[user_carried_ + (grown - grown_.begin())]);
    }
    return ordered;
  }

 private:
  /// A stacked value whose sizes are known only inside the loop, and which is carried instead.
  struct Grown {
    std::size_t position;
    DType dtype;
    int rank;
  };
  struct Carried {
    ValueId initial;
    TensorType type;
    std::vector<bool> varies;
  };

  void carry(const Term& term) {
    carried_.push_back(
        {composer_.local(term, composer_.current()), term.value(), std::vector<bool>(term.rank())});
  }

  void vary(Carried& carried, int axis) {
    carried.varies[axis] = true;
    spec_.symbols.push_back(carried.type.shape[axis] = size_variable("size"));
  }

  void start_growing() {
    const Grown& grown = grown_[carried_.size() - user_carried_];
    carry(composer_.constant(Array(grown.dtype, Ints(grown.rank + 1, 0))));
    for (int axis = 0; axis <= grown.rank; ++axis) vary(carried_.back(), axis);
  }

  Term grow(const Term& stack, const Term& row) {
    for (int axis = 0; axis < row.rank(); ++axis) {
      composer_.require((stack.size(0) == 0) | (stack.size(axis + 1) == row.size(axis)),
                        "a stacked output changes its size from {} to {}",
                        {stack.size(axis + 1), row.size(axis)});
    }
    return concat({reshape(stack, joined({stack.size(0)}, row.shape())), unsqueeze(row, 0)}, 0);
  }

  /// Whether the next values have the sizes that the body was built for.
  bool settle(const Terms& next) {
    bool settled = true;
    for (std::size_t i = 0; i < user_carried_; ++i) {
      Carried& carried = carried_[i];
      if (next[i].dtype() != carried.type.dtype || next[i].rank() != carried.type.rank()) {
        throw Unsupported(fmt::format("a value that the loop carries changes from {} to {}",
                                      to_string(carried.type), to_string(next[i].value())));
      }
      for (int axis = 0; axis < next[i].rank(); ++axis) {
        if (carried.varies[axis] || same(next[i].size(axis), carried.type.shape[axis])) continue;
        vary(carried, axis);
        settled = false;
      }
    }
    return settled;
  }

  /// If `next` is `current` with more at the end of its memory, makes `next` only that, and gives
  /// the axis. Otherwise gives -1.
  std::int64_t split_off_end(const Term& current, Term& next) {
    const Graph& graph = composer_.current().graph;
    const Node* node = next.inner_ == current.inner_ ? graph.producer(next.id_) : nullptr;
    if (node == nullptr || !node->is("concat") || node->inputs.size() < 2) return -1;
    const int axis = static_cast<int>(node->attrs.integer("axis"));
    Terms parts = composer_.terms(node->inputs);
    const Node* view = graph.producer(parts[0].id_);
    const ValueId first = view != nullptr && view->is("reshape") ? view->inputs[0] : parts[0].id_;
    const auto is_outermost = [&](const Term& term) {
      return is_constant(product(part(term.shape(), 0, axis)), 1);
    };
    if (first != current.id_ || !same(parts[0].size(axis), current.size(axis)) ||
        !is_outermost(current) || !is_outermost(next)) {
      return -1;
    }
    parts.erase(parts.begin());
    next = concat(parts, axis);
    return axis;
  }

  std::optional<InnerGraph> attempt() {
    Nested nested(composer_);
    const std::vector<std::string> sources = composer_.sources_;
    composer_.assume(spec_.iteration < spec_.count);
    Terms state;
    for (const Carried& carried : carried_) {
      state.push_back(nested.parameter(carried.initial, carried.type));
    }
    const Iteration result = body_(spec_.iteration, {state.begin(), state.begin() + user_carried_});
    composer_.sources_ = sources;
    if (!settle(result.carried)) return std::nullopt;

    const ExprMap<bool> inner = as_set(
        joined(joined(bound_symbols(composer_.current().graph), spec_.symbols), {spec_.iteration}));
    const std::size_t already_grown = grown_.size();
    Terms outputs = result.carried;
    for (const Grown& grown : grown_) {
      outputs.push_back(grow(state[outputs.size()], result.stacked[grown.position]));
    }
    for (std::size_t i = 0; i < result.stacked.size(); ++i) {
      const Term& row = result.stacked[i];
      if (std::ranges::find(grown_, i, &Grown::position) != grown_.end()) continue;
      const auto is_inner = [&](const Expr& size) { return uses_any(size, inner); };
      if (std::ranges::any_of(row.shape(), is_inner))
        grown_.push_back({i, row.dtype(), row.rank()});
      outputs.push_back(row);
    }
    if (grown_.size() != already_grown) return std::nullopt;
    spec_.proceed = simplify(result.proceed);
    spec_.appends.clear();
    for (std::size_t i = 0; i < state.size(); ++i)
      spec_.appends.push_back(split_off_end(state[i], outputs[i]));
    return nested.close(outputs);
  }

  Composer& composer_;
  const LoopBody& body_;
  std::size_t user_carried_;
  LoopSpec spec_;
  std::vector<Carried> carried_;
  std::vector<Grown> grown_;
};

Terms Composer::loop(const Expr& count, const Terms& initial, const LoopBody& body) {
  if (!is_constant(simplify(count), 1)) return LoopBuilder(*this, count, initial, body).build();
  const std::vector<std::string> sources = sources_;
  Iteration only = body(cast(DType::Int64, 0), initial);
  sources_ = sources;
  for (const Term& row : only.stacked) only.carried.push_back(unsqueeze(row, 0));
  return only.carried;
}

}  // namespace tw
