#include "graph/structure.h"

#include <algorithm>

#include "ir/scalar.h"
#include "ir/simplify.h"
#include "support/check.h"
#include "tilewright/te.h"

namespace tw {
namespace {

std::vector<Tensor> define_sizes(OpCall& call) {
  const Shape& shape = call.attrs.exprs("shape");
  const Exprs& elements = call.attrs.exprs("elements");
  const auto element = [&](const Indices& indices) {
    const Expr position = flatten_index(indices, shape);
    Expr value = elements.back();
    for (int i = std::ssize(elements) - 2; i >= 0; --i) {
      value = select(position == i, elements[i], value);
    }
    return value;
  };
  return {te::compute(shape, element, "sizes")};
}

/// One formula for a size of both branches of an `if`, or undefined. Where the condition equates a
/// symbol with a number, one branch may have been built for that number.
Expr common_size(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  if (same(if_true, if_false)) return if_true;
  if (condition->kind != Kind::Eq && condition->kind != Kind::Ne) return {};
  const bool is_first = as_integer(condition->args[0]).has_value();
  const Expr& number = condition->args[is_first ? 0 : 1];
  const Expr& symbol = condition->args[is_first ? 1 : 0];
  if (!as_integer(number) || symbol->kind != Kind::Var) return {};
  const auto [special, general] =
      condition->kind == Kind::Eq ? std::pair(if_true, if_false) : std::pair(if_false, if_true);
  const auto at_number = [&](const Expr& size) {
    return simplify(substitute(size, {{symbol, number}}));
  };
  return same(at_number(general), at_number(special)) ? general : Expr();
}

}  // namespace

void add_check(Graph& graph, Requirement requirement, std::vector<std::string> sources) {
  static const OpRef op = std::make_shared<Op>(
      Op{"check", {{"condition", Exprs{}}, {"message", std::string()}, {"values", Exprs{}}}});
  Attrs attrs = {{"condition", Exprs{requirement.condition}},
                 {"message", std::move(requirement.message)},
                 {"values", simplify(requirement.values)}};
  graph.append({.op = op, .attrs = std::move(attrs), .sources = std::move(sources)}, {});
}

void add_read_sizes(Graph& graph, ValueId value, Exprs symbols, std::vector<std::string> sources) {
  static const OpRef op = std::make_shared<Op>(Op{"read_sizes", {{"symbols", Exprs{}}}});
  graph.append({.op = op,
                .attrs = {{"symbols", std::move(symbols)}},
                .inputs = {value},
                .sources = std::move(sources)},
               {});
}

void add_name_sizes(Graph& graph, Exprs symbols, Exprs formulas, std::vector<std::string> sources) {
  static const OpRef op =
      std::make_shared<Op>(Op{"name_sizes", {{"symbols", Exprs{}}, {"formulas", Exprs{}}}});
  Attrs attrs = {{"symbols", std::move(symbols)}, {"formulas", std::move(formulas)}};
  graph.append({.op = op, .attrs = std::move(attrs), .sources = std::move(sources)}, {});
}

void add_rank(Graph& graph, std::string output, const Expr& rank) {
  static const OpRef op = std::make_shared<Op>(
      Op{"rank", {{"output", std::string()}, {"rank", Exprs{}}, {"symbols", Exprs{}}}});
  Attrs attrs = {{"output", std::move(output)}, {"rank", Exprs{rank}}, {"symbols", Exprs{}}};
  graph.append({.op = op, .attrs = std::move(attrs)}, {});
}

Exprs add_draw(Graph& graph, std::vector<std::string> sources) {
  static const OpRef op = std::make_shared<Op>(Op{"draw", {{"symbols", Exprs{}}, {"repeats", 0}}});
  Exprs symbols{variable("seed"), variable("draws")};
  Attrs attrs = {{"symbols", symbols}, {"repeats", 0}};
  graph.append({.op = op, .attrs = std::move(attrs), .sources = std::move(sources)}, {});
  return symbols;
}

ValueId add_sizes(Graph& graph, TensorType type, Exprs elements, std::vector<std::string> sources) {
  static const OpRef op =
      std::make_shared<Op>(Op{"sizes", {{"elements", Exprs{}}, {"shape", Exprs{}}}, define_sizes});
  for (Expr& element : elements) element = simplify(cast(type.dtype, element));
  if (std::ranges::all_of(elements, [](const Expr& e) { return e->kind == Kind::Const; })) {
    const Array array(type.dtype, *as_integers(type.shape));
    for (std::size_t i = 0; i < elements.size(); ++i) {
      write_scalar(type.dtype, array.data(), i, elements[i]->value);
    }
    return graph.add_constant(array);
  }
  Node node{.op = op,
            .attrs = {{"elements", std::move(elements)}, {"shape", type.shape}},
            .sources = std::move(sources),
            .pattern = Pattern::Injective};
  return graph.append(std::move(node), {&type, 1})[0];
}

std::vector<ValueId> add_if(Graph& graph, Expr condition, std::vector<ValueId> inputs,
                            Graph if_true, Graph if_false, std::vector<std::string> sources) {
  static const OpRef op =
      std::make_shared<Op>(Op{"if", {{"condition", Exprs{}}, {"symbols", Exprs{}}}});
  condition = simplify(condition);
  Exprs symbols;
  std::vector<TensorType> types;
  ExprMap<ExprMap<Expr>> merged;  // Sizes that are equal in each branch stay equal.
  for (std::size_t i = 0; i < if_true.outputs().size(); ++i) {
    TensorType type = if_true[if_true.outputs()[i].value];
    const TensorType& other = if_false[if_false.outputs()[i].value];
    ensure(type.dtype == other.dtype && type.rank() == other.rank(), "branches differ in type");
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (const Expr size = common_size(condition, type.shape[axis], other.shape[axis]);
          size.defined()) {
        type.shape[axis] = size;
        continue;
      }
      Expr& symbol = merged[type.shape[axis]][other.shape[axis]];
      if (!symbol.defined()) symbols.push_back(symbol = size_variable("size"));
      type.shape[axis] = symbol;
    }
    types.push_back(std::move(type));
  }
  Node node{.op = op,
            .attrs = {{"condition", Exprs{condition}}, {"symbols", std::move(symbols)}},
            .inputs = std::move(inputs),
            .sources = std::move(sources)};
  node.inner_graphs.push_back(std::move(if_true));
  node.inner_graphs.push_back(std::move(if_false));
  return graph.append(std::move(node), types);
}

std::vector<ValueId> add_loop(Graph& graph, const LoopSpec& loop, std::vector<ValueId> inputs,
                              Graph body, std::vector<std::string> sources) {
  static const OpRef op = std::make_shared<Op>(Op{"loop",
                                                  {{"count", Exprs{}},
                                                   {"iteration", Exprs{}},
                                                   {"proceed", Exprs{}},
                                                   {"iterations", Exprs{}},
                                                   {"carried", 0},
                                                   {"appends", Ints{}},
                                                   {"symbols", Exprs{}}}});
  std::vector<TensorType> types;
  for (int i = 0; i < std::ssize(body.outputs()); ++i) {
    TensorType type = body[i < loop.carried ? body.inputs()[i] : body.outputs()[i].value];
    if (i >= loop.carried) type.shape.insert(type.shape.begin(), simplify(loop.iterations));
    types.push_back(std::move(type));
  }
  Node node{.op = op,
            .attrs = {{"count", Exprs{simplify(loop.count)}},
                      {"iteration", Exprs{loop.iteration}},
                      {"proceed", Exprs{simplify(loop.proceed)}},
                      {"iterations", Exprs{simplify(loop.iterations)}},
                      {"carried", loop.carried},
                      {"appends", loop.appends},
                      {"symbols", loop.symbols}},
            .inputs = std::move(inputs),
            .sources = std::move(sources)};
  node.inner_graphs.push_back(std::move(body));
  return graph.append(std::move(node), types);
}

std::vector<ValueId> add_slices(Graph& graph, const SliceSpec& slices, std::vector<ValueId> inputs,
                                Graph body, std::span<const TensorType> types,
                                std::vector<std::string> sources) {
  static const OpRef op = std::make_shared<Op>(Op{"slices",
                                                  {{"total", Exprs{}},
                                                   {"per_thread", Exprs{}},
                                                   {"items", Exprs{}},
                                                   {"first", Exprs{}},
                                                   {"cut", Ints{}},
                                                   {"symbols", Exprs{}}}});
  Node node{.op = op,
            .attrs = {{"total", Exprs{slices.total}},
                      {"per_thread", Exprs{slices.per_thread}},
                      {"items", Exprs{slices.items}},
                      {"first", Exprs{variable("first")}},
                      {"cut", slices.cut},
                      {"symbols", Exprs{}}},
            .inputs = std::move(inputs),
            .sources = std::move(sources)};
  node.inner_graphs.push_back(std::move(body));
  return graph.append(std::move(node), types);
}

Exprs bound_symbols(const Graph& graph) {
  Exprs symbols;
  for (const Node& node : graph.nodes()) {
    if (node.op->define || node.is("check")) continue;
    const Exprs& bound = node.attrs.exprs("symbols");
    symbols.insert(symbols.end(), bound.begin(), bound.end());
  }
  return symbols;
}

bool is_passed_whole(const Node& node, std::size_t input) {
  if (node.is("slices")) return node.attrs.integers("cut")[input] == 0;
  return !node.is("loop") || std::cmp_greater_equal(input, node.attrs.integer("carried"));
}

std::optional<std::size_t> handed_on(const Graph& graph, std::size_t i) {
  const auto found = std::ranges::find(graph.inputs(), graph.outputs()[i].value);
  if (found == graph.inputs().end()) return std::nullopt;
  return found - graph.inputs().begin();
}

std::optional<Exprs> known_elements(const Graph& graph, ValueId value) {
  if (const Node* node = graph.producer(value); node != nullptr && node->is("sizes")) {
    return node->attrs.exprs("elements");
  }
  const std::optional<Array>& array = graph[value].constant;
  if (!array || array->size() > max_known_elements) return std::nullopt;
  return elements_of(*array);
}

Exprs elements_of(const Array& array) {
  Exprs elements;
  for (std::int64_t i = 0; i < array.size(); ++i) {
    elements.push_back(constant(array.dtype(), read_scalar(array.dtype(), array.data(), i)));
  }
  return elements;
}

}  // namespace tw
