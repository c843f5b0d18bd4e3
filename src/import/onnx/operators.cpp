#include "import/onnx/operators.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/onnx/operators/microsoft/microsoft.h"
#include "import/onnx/operators/ml/common.h"
#include "import/onnx/operators/sequences.h"

namespace tw::onnx {

const Operators& all_operators() {
  static const Operators operators = [] {
    // The importer carries out `If` itself, since a branch may take the rest of the graph with it.
    Operators all = {{"If"}};
    for (const DataOperator& op : data_operators()) all.push_back({op.name, nullptr, op.limits});
    for (const auto family : {
             activation_operators,  arithmetic_operators,   attention_operators,
             convolution_operators, indexing_operators,     loop_operators,
             matrix_operators,      movement_operators,     normalization_operators,
             pooling_operators,     quantization_operators, random_operators,
             recurrent_operators,   reduction_operators,    resize_operators,
             sampling_operators,    selection_operators,    shape_operators,
             signal_operators,      ml::feature_operators,  ml::linear_operators,
             ml::tree_operators,
         }) {
      for (Operator& op : family()) all.push_back(std::move(op));
    }
    std::ranges::move(microsoft_operators(), std::back_inserter(all));
    std::ranges::sort(all, {}, &Operator::name);
    return all;
  }();
  return operators;
}

const Operator* find_operator(std::string_view name) {
  const Operators& operators = all_operators();
  const auto found = std::ranges::lower_bound(operators, name, {}, &Operator::name);
  return found != operators.end() && found->name == name ? &*found : nullptr;
}

std::string operator_table() {
  std::string table = "| operator | limits |\n|---|---|\n";
  for (const Operator& op : all_operators())
    table += fmt::format("| {} | {} |\n", op.name, op.limits);
  return table;
}

Converter widened(Converter convert) {
  return [convert = std::move(convert)](Call& call) {
    const DType type = call.input(0).dtype();
    call.widen_inputs();
    Terms results = convert(call);
    for (Term& result : results) {
      if (is_half(type) && result.defined() && is_float(result.dtype()))
        result = cast(type, result);
    }
    return results;
  };
}

}  // namespace tw::onnx
