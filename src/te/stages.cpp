// How tensor expressions depend on one another.
#include <algorithm>
#include <set>

#include "te/definition.h"
#include "tilewright/error.h"

namespace tw::te {
namespace {

constexpr int max_chain_depth = 10'000;

class Inliner {
 public:
  explicit Inliner(const std::function<bool(const Tensor&)>& chosen) : chosen_(chosen) {}

  Expr operator()(const Expr& expr) {
    return transform(expr, [&](const Expr& node) {
      if (node->kind != Kind::Load || !is_injective(node->tensor) || !chosen_(node->tensor)) {
        return node;
      }
      const Definition& definition = *node->tensor->definition;
      auto body = bodies_.find(&definition);
      if (body == bodies_.end())
        body = bodies_.emplace(&definition, (*this)(definition.value)).first;
      return substitute(body->second, definition.axes, node->args);
    });
  }

 private:
  const std::function<bool(const Tensor&)>& chosen_;
  std::unordered_map<const Definition*, Expr> bodies_;
};

}  // namespace

bool is_injective(const Tensor& tensor) {
  return !is_input(tensor) && tensor->definition->value.defined() && !tensor->definition->reduction;
}

int checked_depth(const Definition& definition) {
  int own = 0;
  int inherited = 0;
  visit_exprs(as_statement(definition), [&](const Expr& node) {
    own = std::max(own, node->depth);
    if (node->tensor.defined() && !is_input(node->tensor)) {
      inherited = std::max(inherited, node->tensor->definition->depth);
    }
  });
  if (own + inherited > max_chain_depth) {
    throw Unsupported("a chain of stages is more than " + std::to_string(max_chain_depth) +
                      " operations long");
  }
  return own + inherited;
}

std::vector<Tensor> producers(const Definition& definition) {
  std::set<std::uint64_t> seen;
  for (const Tensor& output : definition.outputs) seen.insert(output->id);
  std::vector<Tensor> result;
  for (const Tensor& tensor : free_names(as_statement(definition)).tensors) {
    if (seen.insert(tensor->id).second) result.push_back(tensor);
  }
  return result;
}

Stmt as_statement(const Definition& definition) {
  if (definition.body) return definition.body;
  std::vector<Stmt> parts{tw::evaluate(definition.value), tw::evaluate(definition.where)};
  if (const auto& reduction = definition.reduction) {
    for (const Expr& part : {reduction->where, reduction->identity, reduction->combine}) {
      parts.push_back(tw::evaluate(part));
    }
  }
  return block(parts);
}

std::vector<Tensor> stages_of(std::span<const Tensor> outputs) {
  struct Step {
    Tensor tensor;
    bool expanded;
  };
  std::vector<Step> pending;
  for (auto output = outputs.rbegin(); output != outputs.rend(); ++output) {
    pending.push_back({*output, false});
  }
  std::vector<Tensor> order;
  std::set<const Definition*> seen{nullptr};
  while (!pending.empty()) {
    const Step step = std::move(pending.back());
    pending.pop_back();
    if (step.expanded) {
      order.push_back(step.tensor);
    } else if (seen.insert(step.tensor->definition.get()).second) {
      pending.push_back({step.tensor, true});
      const std::vector<Tensor> inputs = producers(*step.tensor->definition);
      for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
        pending.push_back({*input, false});
      }
    }
  }
  return order;
}

Expr inline_reads(const Expr& expr, const std::function<bool(const Tensor&)>& chosen) {
  return Inliner(chosen)(expr);
}

}  // namespace tw::te

namespace tw {

Indices all_axes(const Definition& definition) {
  Indices axes = definition.axes;
  if (const auto& reduction = definition.reduction) {
    axes.insert(axes.end(), reduction->axes.begin(), reduction->axes.end());
  }
  return axes;
}

Definition map_exprs(Definition definition, const ExprFunction& function) {
  if (definition.body) {
    definition.body = map_exprs(definition.body, function);
    return definition;
  }
  definition.value = function(definition.value);
  definition.where = function(definition.where);
  if (auto& reduction = definition.reduction) {
    for (Expr* part : {&reduction->where, &reduction->identity, &reduction->combine}) {
      *part = function(*part);
    }
  }
  return definition;
}

}  // namespace tw
