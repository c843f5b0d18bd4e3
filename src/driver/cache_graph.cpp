#include "driver/cache_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "driver/cache_key.h"
#include "support/text.h"

namespace tw {
namespace {

/// Writes a graph out in full. The printer's text would not do: it leaves out large constants, and
/// shows different symbols of one name alike.
class Speller {
 public:
  std::string text;
  std::vector<Array> arrays;
  bool is_complete = true;

  void add(const Graph& graph) {
    add(graph.value_count());
    for (ValueId value = 0; value < graph.value_count(); ++value) add(graph[value]);
    add_all(graph.inputs(), graph.nodes(), graph.outputs(), graph.state());
  }

 private:
  template <class... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }

  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    fmt::format_to(std::back_inserter(text), "{} ", static_cast<std::int64_t>(number));
  }

  template <class Item>
  void add(const std::vector<Item>& items) {
    add(items.size());
    for (const Item& item : items) add(item);
  }

  void add(double number) { add(std::bit_cast<std::int64_t>(number)); }
  void add(const GraphOutput& output) { add_all(output.name, output.value); }
  void add(const StateTensor& state) { add_all(state.input, state.output, state.initial); }

  void add(const std::string& word) {
    add(word.size());
    text += word;
  }

  void add(const std::optional<Array>& array) {
    add(array.has_value());
    if (!array) return;
    add_all(array->dtype(), array->shape());
    arrays.push_back(*array);
  }

  void add(const Value& value) {
    add_all(value.dtype, value.shape, value.name, value.aliases, value.constant);
  }

  /// An expression is numbered where it first appears, which also tells variables apart.
  void add(const Expr& expr) {
    if (!expr.defined()) return add(-1);
    const auto [known, is_new] = numbers_.emplace(expr, numbers_.size());
    add(known->second);
    if (!is_new) return;
    is_complete = is_complete && !expr->tensor.defined();
    add_all(expr->kind, expr->dtype, expr->value.integer, expr->value.real, expr->literal,
            expr->function, expr->name, expr->nonnegative, expr->extent, expr->args);
  }

  void add(const Node& node) {
    // Only users' operators take any attributes. The other two keep part of their meaning in code.
    is_complete =
        is_complete && !node.op->takes_any_attrs && !node.is("region") && !node.is("encode");
    add_all(node.op->name, node.inputs, node.outputs, node.sources, node.inner_graphs,
            node.attrs.size());
    for (const auto& [name, attr] : node.attrs) {
      add_all(name, attr.index());
      std::visit([this](const auto& value) { add(value); }, attr);
    }
  }

  ExprMap<std::size_t> numbers_;
};

}  // namespace

std::optional<std::string> digest_of(const Graph& graph) {
  Speller speller;
  speller.add(graph);
  if (!speller.is_complete) return std::nullopt;
  speller.arrays.insert(speller.arrays.begin(), text_bytes(speller.text));
  return digest_of(speller.arrays);
}

}  // namespace tw
