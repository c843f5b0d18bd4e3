#include "strategy/accesses.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/state.h"

namespace tw {

const Definition& definition_of(const Schedule& s, const Tensor& stage) {
  return *state_of(s).stages[state_of(s).find(stage)].definition;
}

std::vector<Expr> loads_of(const Tensor& tensor, const Definition& reader) {
  ExprMap<bool> seen;
  std::vector<Expr> loads;
  visit_exprs(te::as_statement(reader), [&](const Expr& node) {
    if (node->kind != Kind::Load || !same(node->tensor, tensor)) return;
    const Expr load = simplify(node);
    if (seen.emplace(load, true).second) loads.push_back(load);
  });
  return loads;
}

bool reads_in_order(const Tensor& tensor, const Definition& reader) {
  return std::ranges::any_of(loads_of(tensor, reader), [](const Expr& load) {
    return std::ranges::none_of(load->args, [](const Expr& index) { return index->reads_memory; });
  });
}

Indices broadcast(Indices at, const Shape& shape) {
  at.erase(at.begin(), at.end() - std::ssize(shape));
  for (std::size_t axis = 0; axis < at.size(); ++axis) {
    if (is_constant(shape[axis], 1)) at[axis] = 0;
  }
  return at;
}

}  // namespace tw
