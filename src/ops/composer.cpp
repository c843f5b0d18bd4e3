#include "ops/composer.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "graph/structure.h"
#include "ir/simplifier.h"
#include "ir/simplify.h"
#include "ops/halves.h"
#include "ops/open_graph.h"
#include "ops/ops.h"
#include "support/check.h"

namespace tw {
namespace {

/// Whether `size` is the result of broadcasting `part` with something.
bool was_broadcast_from(const Expr& size, const Expr& part) {
  if (same(size, part)) return true;
  return size->kind == Kind::Select && same(size->args[0], simplify(size->args[2] == 1)) &&
         (was_broadcast_from(size->args[1], part) || was_broadcast_from(size->args[2], part));
}

/// The equation that a condition states or denies, and which. Bounds cannot express a denial.
std::pair<Expr, bool> as_equation(const Expr& condition) {
  if (condition->kind == Kind::Not) {
    const auto [equation, holds] = as_equation(condition->args[0]);
    return {equation, !holds};
  }
  if (condition->kind != Kind::Eq && condition->kind != Kind::Ne) return {};
  return {simplify(condition->args[0] == condition->args[1]), condition->kind == Kind::Eq};
}

/// The one element that an expansion has made all those of a value, if that is known.
Expr repeated_element(const Graph& graph, ValueId value) {
  if (const auto elements = known_elements(graph, value); elements && elements->size() == 1)
    return elements->front();
  const Node* node = graph.producer(value);
  if (node == nullptr || !(node->is("expand") || node->is("reshape") || node->is("cast")))
    return {};
  const Expr element = repeated_element(graph, node->inputs[0]);
  return element.defined() ? cast(graph[value].dtype, element) : element;
}

/// Each element of an integer sum of such a value. So the length of a mask of ones is a size, which
/// the host need not read from memory.
Expr repeated_sum(const Graph& graph, ValueId result) {
  const Node* node = graph.producer(result);
  const Value& sum = graph[result];
  if (node == nullptr || !node->is("reduce") || node->attrs.text("kind") != "sum" ||
      !is_integer(sum.dtype)) {
    return {};
  }
  Expr total = repeated_element(graph, node->inputs[0]);
  for (int axis = 0; axis < sum.rank() && total.defined(); ++axis) {
    if (is_constant(sum.shape[axis], 1))
      total = total * cast(sum.dtype, graph[node->inputs[0]].shape[axis]);
  }
  return total;
}

}  // namespace

Composer& Term::composer() const { return *inner_->composer; }

const Value& Term::value() const {
  ensure(defined(), "a term has no value");
  return inner_->graph[id_];
}

const Expr& Term::size(std::int64_t axis) const { return shape()[resolve_axis(axis, rank())]; }

std::optional<Exprs> Term::known_elements() const { return tw::known_elements(inner_->graph, id_); }

int resolve_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw InvalidModel(fmt::format("there is no axis {} in a tensor of rank {}", axis, rank));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Composer::Composer() { inner_graphs_.push_back(std::make_unique<OpenGraph>(OpenGraph{this})); }
Composer::~Composer() = default;

Term Composer::input(std::string name, TensorType type) {
  for (const Expr& size : type.shape) {
    if (size->kind != Kind::Var || current().parent != nullptr) continue;
    const Expr& first = current().sizes_by_name.try_emplace(size->name, size).first->second;
    if (!same(first, size)) current().namesakes[size] = first;
  }
  return {&current(), current().graph.add_input(std::move(name), std::move(type))};
}

Term Composer::constant(Array array) {
  return {&current(), current().graph.add_constant(std::move(array))};
}

Term Composer::tensor(DType dtype, const Ints& shape, Exprs elements) {
  const auto is_exact = [&](const Expr& element) {
    const auto rounded = as_number(simplify(cast(dtype, element)));
    return rounded && rounded == as_number(simplify(cast(DType::Float32, element)));
  };
  if (is_half(dtype) && !std::ranges::all_of(elements, is_exact)) {
    return apply(implied_cast(), {tensor(DType::Float32, shape, std::move(elements))},
                 {{"dtype", dtype}})[0];
  }
  return {&current(),
          add_sizes(current().graph, {dtype, to_shape(shape)}, std::move(elements), sources_)};
}

Terms Composer::terms(const std::vector<ValueId>& values) const {
  Terms result;
  for (const ValueId value : values) result.push_back({&current(), value});
  return result;
}

/// What is known of a value is copied into an inner graph, so that it can still be folded there.
ValueId Composer::local(const Term& term, OpenGraph& inner) {
  const Value& value = term.value();
  if (term.inner_ == &inner) return term.id_;
  ensure(inner.parent != nullptr, "a term is used outside its inner graph");
  const std::pair key{term.inner_, term.id_};
  if (const auto found = inner.captured.find(key); found != inner.captured.end()) {
    return found->second;
  }
  if (value.constant) return inner.captured[key] = inner.graph.add_constant(*value.constant);
  if (const auto elements = term.known_elements()) {
    return inner.captured[key] = add_sizes(inner.graph, value, *elements, sources_);
  }
  inner.arguments.push_back(local(term, *inner.parent));
  return inner.captured[key] = inner.graph.add_input(value.name, value);
}

Terms Composer::apply(const OpRef& op, const Terms& inputs, Attrs attrs) {
  if (auto results = fold_in_float32(op, inputs, attrs)) return *std::move(results);
  std::vector<ValueId> operands;
  for (const Term& input : inputs) operands.push_back(local(input, current()));
  Terms results = terms(current().graph.add(op, std::move(operands), std::move(attrs), sources_));
  learn_checks();
  if (const Expr total = results.empty() ? Expr() : repeated_sum(current().graph, results[0].id_);
      total.defined()) {
    const Attrs shape{{"shape", results[0].shape()}};
    return {apply("expand", {scalar(results[0].dtype(), simplify(total))}, shape)};
  }
  for (Term& result : results)
    result = decide({&current(), name_long_sizes(current(), result.id_, sources_)});
  return results;
}

Term Composer::apply(std::string_view op, const Terms& inputs, Attrs attrs) {
  return apply(find_op(op), inputs, std::move(attrs))[0];
}

/// Known halves are folded before `widen_halves` sees them, and must not lose precision by that.
std::optional<Terms> Composer::fold_in_float32(const OpRef& op, Terms inputs, const Attrs& attrs) {
  const auto half = std::ranges::find_if(inputs, is_half, &Term::dtype);
  const HalfUse use = half == inputs.end() ? HalfUse::Keeps : half_use(*op, attrs);
  if (use == HalfUse::Keeps) return std::nullopt;
  const DType type = half->dtype();
  bool would_round = use == HalfUse::Computes;
  for (Term& input : inputs) {
    if (const Node* node = input.inner_->graph.producer(input.id_);
        node != nullptr && node->op == implied_cast()) {
      input.id_ = node->inputs[0];
      would_round = true;
    }
    if (!input.value().constant && !input.known_elements()) return std::nullopt;
  }
  if (!would_round) return std::nullopt;
  for (Term& input : inputs) {
    if (is_half(input.dtype())) input = apply("cast", {input}, {{"dtype", DType::Float32}});
  }
  Terms results = apply(op, inputs, attrs);
  for (Term& result : results) {
    if (use != HalfUse::Converts && result.dtype() == DType::Float32)
      result = apply(implied_cast(), {result}, {{"dtype", type}})[0];
  }
  return results;
}

/// Settles comparisons of sizes that the facts decide, such as that of a size with -1.
Term Composer::decide(const Term& term) {
  if (term.dtype() != DType::Bool || term.value().constant) return term;
  auto elements = term.known_elements();
  if (!elements) return term;
  for (Expr& element : *elements) {
    element = proves(element) ? Expr(true) : proves(!element) ? Expr(false) : element;
  }
  return tensor(DType::Bool, *as_integers(term.shape()), *elements);
}

void Composer::name(const Term& term, std::string_view name) {
  if (term.inner_ == &current() && term.value().name != name)
    current().graph.set_name(term.id_, std::string(name));
}

void Composer::require(const Expr& condition, std::string message, Exprs values) {
  current().graph.require({condition, std::move(message), std::move(values)}, sources_);
  learn_checks();
}

void Composer::learn_checks() {
  const std::vector<Node>& nodes = current().graph.nodes();
  for (std::size_t& i = current().nodes_learnt; i < nodes.size(); ++i) {
    if (nodes[i].is("check")) assume(nodes[i].attrs.exprs("condition")[0]);
  }
}

void Composer::assume(const Expr& condition) {
  if (proves(condition)) return;
  const Expr plain = simplify(condition);
  current().facts.assume(plain);
  if (const auto [equation, holds] = as_equation(plain); equation.defined())
    current().settled[equation] = holds;
}

bool Composer::proves(const Expr& condition, const Expr& given) const {
  if (const auto known = as_integer(condition)) return *known != 0;
  const Expr plain = simplify(condition);
  if (const auto known = as_integer(plain); known == 1) return true;
  if (const auto [equation, holds] = as_equation(plain); equation.defined()) {
    const auto found = current().settled.find(equation);
    if (found != current().settled.end() && found->second == holds) return true;
  }
  Facts facts = current().facts;
  facts.assume(simplify(given));
  return Simplifier(std::move(facts)).can_prove(condition);
}

Exprs Composer::read(const Term& term) { return read(term, false); }

Expr Composer::read_count(const Term& term) { return read(term, true).at(0); }

Exprs Composer::read(const Term& term, bool nonnegative) {
  if (is_float(term.dtype())) {
    throw InvalidModel(fmt::format("expected integers, not {}", dtype_name(term.dtype())));
  }
  if (auto elements = term.known_elements()) {
    for (Expr& element : *elements) {
      const auto number = as_integer(element);
      element = number ? Expr(std::clamp(*number, -max_size, max_size)) : element;
      element = simplify(cast(DType::Int64, element));
    }
    return *elements;
  }
  const std::int64_t count = fixed("the length of a list of sizes", product(term.shape()));
  if (count > max_known_elements) {
    throw InvalidModel(fmt::format("a list of sizes has {} entries", count));
  }
  if (count == 0) return {};
  const ValueId id = local(term, current());
  if (const auto found = current().symbols_read.find(id); found != current().symbols_read.end()) {
    return found->second;
  }
  Exprs symbols;
  for (int i = 0; i < count; ++i) {
    symbols.push_back(nonnegative ? size_variable("count") : variable("value"));
  }
  const Term wide =
      term.dtype() == DType::Int64 ? term : apply("cast", {term}, {{"dtype", DType::Int64}});
  add_read_sizes(current().graph, local(wide, current()), symbols, sources_);
  return current().symbols_read[id] = symbols;
}

std::pair<Expr, Expr> Composer::draw() {
  const Exprs symbols = add_draw(current().graph, sources_);
  return {symbols[0], symbols[1]};
}

bool Composer::may_be_one(const Expr& size) const {
  const Polynomial excess = Polynomial(size) - 1;
  std::int64_t step = 0;
  for (const Polynomial::Term& term : excess.terms()) {
    if (!term.atoms.empty()) step = std::gcd(step, std::max<std::int64_t>(term.coefficient, 1));
  }
  return (step == 0 || excess.constant_term() % step == 0) && !proves(size != 1);
}

Expr Composer::broadcast_size(const Expr& a, const Expr& b) {
  if (is_constant(b, 1) || was_broadcast_from(a, b)) return a;
  if (is_constant(a, 1) || was_broadcast_from(b, a)) return b;
  if (as_integer(a)) return a;
  if (as_integer(b)) return b;
  // Sizes that the model gives one name are taken to be equal where they meet.
  if (const ExprMap<Expr>& namesakes = inner_graphs_[0]->namesakes;
      !namesakes.empty() && can_prove(substitute(a == b, namesakes))) {
    require(a == b, "the sizes {} and {} have one name but differ", {a, b});
    return a;
  }
  // A size is the result if the other cannot be larger whenever it is 1. The plainer one is tried
  // first, since every later shape is written in terms of the result.
  const auto decides = [&](const Expr& size, const Expr& other) {
    const Expr unit = size == 1;
    return !may_be_one(size) || proves(other <= size) ||
           proves(size->kind == Kind::Var ? substitute(other, {{size, 1}}) <= 1 : other <= 1, unit);
  };
  const auto [plain, complex] =
      std::minmax(a, b, [](auto& x, auto& y) { return x->depth < y->depth; });
  if (decides(plain, complex)) return plain;
  if (decides(complex, plain)) return complex;
  return simplify(select(plain == 1, complex, plain));
}

std::int64_t Composer::fixed(std::string_view what, const Expr& size) const {
  const auto value = as_integer(simplify(size));
  if (!value) refuse_unknown(what, size);
  return *value;
}

Graph Composer::finish(const std::vector<std::pair<std::string, Term>>& outputs) {
  for (const auto& [name, term] : outputs) current().graph.add_output(name, local(term, current()));
  return std::move(current().graph);
}

}  // namespace tw
