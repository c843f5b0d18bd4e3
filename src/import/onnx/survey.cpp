#include "import/onnx/survey.h"

#include <fmt/format.h>

#include "import/missing_operators.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/microsoft/microsoft.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

constexpr std::int64_t max_nodes = 1'000'000;
constexpr int max_depth = 100;

class Survey {
 public:
  Survey(const ModelProto& model, const CustomOperators& custom) : model_(model), custom_(custom) {}

  std::int64_t count(const GraphProto& graph, int depth) {
    if (depth > max_depth) {
      throw Unsupported(fmt::format("functions and subgraphs nest more than {} deep", max_depth));
    }
    std::int64_t total = 0;
    for (const NodeProto& node : graph.nodes) {
      total += 1 + count_callee(node, depth) + count(node.attributes, depth);
      if (total > max_nodes) {
        throw Unsupported(fmt::format("the model expands to more than {} nodes", max_nodes));
      }
    }
    return total;
  }

  void report() const { missing_.report(); }

 private:
  static constexpr std::int64_t in_progress = -1;

  std::int64_t count(const std::vector<AttributeProto>& attributes, int depth) {
    std::int64_t total = 0;
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) total += count(*attribute.graph, depth + 1);
    }
    return total;
  }

  std::int64_t count_callee(const NodeProto& node, int depth) {
    const std::string type = node.qualified_type();
    if (find_custom(custom_, node) != nullptr) return 0;
    const FunctionProto* function = model_.function(node);
    if (function == nullptr) {
      if (find_operator(type) == nullptr) missing_.add(type, node.name, advice_on(type));
      return 0;
    }
    const auto [entry, is_new] = sizes_.try_emplace(function, in_progress);
    if (is_new) entry->second = count(function->body, depth + 1) + count(function->defaults, depth);
    if (entry->second == in_progress) {
      throw InvalidModel(fmt::format("the function {} calls itself, a cycle through node {}",
                                     quote(type), quote(node.name)));
    }
    return entry->second;
  }

  const ModelProto& model_;
  const CustomOperators& custom_;
  std::map<const FunctionProto*, std::int64_t> sizes_;
  MissingOperators missing_;
};

}  // namespace

const OpRef* find_custom(const CustomOperators& custom, const NodeProto& node) {
  if (custom.empty()) return nullptr;
  auto found = custom.find(node.qualified_type());
  if (found == custom.end()) found = custom.find(node.type);
  return found == custom.end() ? nullptr : &found->second;
}

std::int64_t survey(const ModelProto& model, const CustomOperators& custom) {
  Survey walk(model, custom);
  const std::int64_t nodes = walk.count(model.graph, 0);
  walk.report();
  return nodes;
}

}  // namespace tw::onnx
