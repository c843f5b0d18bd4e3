#include "import/onnx/opsets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tilewright/error.h"

namespace tw::onnx {
namespace {

constexpr int newest_opset = 27;
constexpr int newest_ml_opset = 5;
constexpr int newest_opset_of_other_domains = 1;

struct Change {
  std::string_view type;
  int opset;
};

/// Before these opsets, the same inputs and attributes meant something else. Other operators that
/// changed by opset 7 did so through attributes, which are refused as unknown.
constexpr auto changes = std::to_array<Change>({
    {"BatchNormalization", 7},
    {"Cast", 6},
    {"Concat", 4},
    {"Dropout", 7},
    {"GlobalLpPool", 2},
    {"GRU", 7},
    {"LpPool", 2},
    {"LSTM", 7},
    {"Pad", 2},
    {"Reshape", 5},
    {"RNN", 7},
    {"Selu", 6},
    {"Split", 2},
    {"Tile", 6},
    {"Upsample", 7},
});

}  // namespace

void check_opset(const NodeProto& node, int version) {
  const int newest = node.domain.empty()           ? newest_opset
                     : node.domain == "ai.onnx.ml" ? newest_ml_opset
                                                   : newest_opset_of_other_domains;
  if (version > newest) {
    throw Unsupported(
        fmt::format("this Tilewright knows opsets up to {0}; upgrade it, or export "
                    "the model for opset {0}",
                    newest));
  }
  const auto* change = std::ranges::find(changes, node.qualified_type(), &Change::type);
  if (change != changes.end() && version < change->opset) {
    throw Unsupported(
        fmt::format("this operator is supported from opset {} on; convert the model "
                    "with `onnx.version_converter`",
                    change->opset));
  }
}

}  // namespace tw::onnx
