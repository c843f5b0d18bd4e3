#include "offload/region.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "support/text.h"

namespace tw {
namespace {

using Json = nlohmann::json;

constexpr int description_version = 1;

class Describer {
 public:
  Exprs sizes;

  static Json text(const std::string& text) { return is_utf8(text) ? text : printable(text); }

  /// JSON has no numbers that are not finite.
  static Json of(double number) {
    if (std::isfinite(number)) return number;
    return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  }
  static Json of(std::int64_t number) { return number; }
  static Json of(const std::string& value) { return text(value); }
  static Json of(DType dtype) { return dtype_name(dtype); }

  Json of(const Expr& expr) {
    if (const auto integer = as_integer(expr)) return *integer;
    if (const auto number = as_number(expr)) return of(*number);
    const auto [known, is_new] = indices_.try_emplace(expr, sizes.size());
    if (is_new) sizes.push_back(expr);
    return {{"size", known->second}};
  }

  template <class T>
  Json of(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(of(item));
    return list;
  }

  Json of(const Node& node) {
    Json attrs = Json::object();
    for (const auto& [name, attr] : node.attrs)
      attrs[printable(name)] =
          std::visit([this](const auto& value) { return this->of(value); }, attr);
    return {{"op", text(node.op->name)},
            {"attrs", attrs},
            {"inputs", node.inputs},
            {"outputs", node.outputs},
            {"sources", of(node.sources)}};
  }

 private:
  ExprMap<std::size_t> indices_;
};

}  // namespace

Node make_region(const Graph& graph, std::span<const Unit> units) {
  static const OpRef op = std::make_shared<Op>(Op{"region",
                                                  {{"library", ""},
                                                   {"path", ""},
                                                   {"reason", ""},
                                                   {"continues", Ints{}},
                                                   {"symbols", Exprs{}}}});
  Node region{.op = op, .attrs = complete_attrs(*op, {})};
  std::vector<NodeId> order;
  for (const Unit& unit : units) {
    for (const NodeId id : unit) {
      if (id != unit[0]) std::get<Ints>(region.attrs["continues"]).push_back(std::ssize(order));
      order.push_back(id);
    }
  }
  const std::set<NodeId> members(order.begin(), order.end());
  Graph& body = region.inner_graphs.emplace_back();
  std::map<ValueId, ValueId> inner;
  for (const NodeId id : order) {
    for (const ValueId input : graph.nodes()[id].inputs) {
      if (members.contains(graph[input].producer) || inner.contains(input)) continue;
      inner[input] = body.add_input(graph[input].name, graph[input]);
      region.inputs.push_back(input);
    }
  }
  std::set<std::string> named;
  for (const NodeId id : order) {
    const Node& node = graph.nodes()[id];
    Node copy = node;
    for (ValueId& input : copy.inputs) input = inner.at(input);
    std::vector<TensorType> types;
    for (const ValueId output : node.outputs) types.push_back(graph[output]);
    const std::vector<ValueId> results = body.append(std::move(copy), types);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValueId output = node.outputs[i];
      inner[output] = results[i];
      const auto is_inside = [&](NodeId user) { return members.contains(user); };
      if (!graph.is_output(output) && std::ranges::all_of(graph[output].users, is_inside)) continue;
      body.add_output(graph[output].name, results[i]);
      region.outputs.push_back(output);
    }
    for (const std::string& source : node.sources) {
      if (named.insert(source).second) region.sources.push_back(source);
    }
  }
  return region;
}

RegionDescription describe_region(const Graph& graph, const Node& region,
                                  const std::vector<bool>& foldable) {
  const Graph& body = region.inner_graphs[0];
  Describer describer;
  Json tensors = Json::array();
  for (ValueId value = 0; value < body.value_count(); ++value) {
    tensors.push_back(
        {{"dtype", Describer::of(body[value].dtype)}, {"shape", describer.of(body[value].shape)}});
  }
  for (std::size_t i = 0; i < region.inputs.size(); ++i) {
    Json& tensor = tensors[body.inputs()[i]];
    const std::optional<Array>& array = graph[region.inputs[i]].constant;
    if (foldable[region.inputs[i]]) tensor["constant"] = true;
    if (array && array->size() == 1) tensor["value"] = describer.of(elements_of(*array)[0]);
  }
  std::vector<Ints> composites;
  for (const std::int64_t node : region.attrs.integers("continues")) {
    if (composites.empty() || composites.back().back() != node - 1)
      composites.push_back({node - 1});
    composites.back().push_back(node);
  }
  std::vector<ValueId> outputs;
  for (const GraphOutput& output : body.outputs()) outputs.push_back(output.value);
  Json root{{"version", description_version}, {"tensors", tensors},
            {"inputs", body.inputs()},        {"outputs", outputs},
            {"composites", composites},       {"nodes", describer.of(body.nodes())}};
  Json& formulas = root["sizes"] = Json::array();
  for (const Expr& size : describer.sizes) formulas.push_back(Describer::text(to_string(size)));
  return {root.dump(), describer.sizes};
}

bool is_describable(const Node& node) {
  const auto is_plain = [](const Expr& e) { return as_number(e) || !is_float(e.dtype()); };
  return node.op->define && std::ranges::all_of(node.attrs, [&](const auto& attr) {
           const auto* exprs = std::get_if<Exprs>(&attr.second);
           return exprs == nullptr || std::ranges::all_of(*exprs, is_plain);
         });
}

Expr count_region_flops(const Graph& body) {
  Expr total = 0;
  for (const Node& node : body.nodes()) {
    if (node.pattern == Pattern::View || node.is("reshape")) continue;
    Expr each = 1;
    if (node.is("matmul")) each = 2 * body[node.inputs[0]].shape.back();
    if (node.attrs.contains("kernel_sizes")) {
      const Shape& kernel = body[node.inputs[1]].shape;
      const std::size_t filters = node.attrs.text("kernel_layout").find('O');
      each = 2 * product(kernel) / max(kernel[std::min(filters, kernel.size() - 1)], 1);
    }
    total = simplify(total + each * product(body[node.outputs[0]].shape));
  }
  return total;
}

}  // namespace tw
