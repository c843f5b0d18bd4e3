// The operators whose inputs or outputs may be sequences or optionals.
#pragma once

#include "import/onnx/call.h"
#include "import/onnx/datum.h"

namespace tw::onnx {

struct DataCall {
  Call& call;  ///< Has the attributes, and those of the inputs that are tensors.
  Data inputs;
  std::function<Data(const GraphProto&, const Data& inputs)> run_subgraph;

  /// Throws `InvalidModel` if it is left out.
  const Datum& input(std::size_t position) const;
};

struct DataOperator {
  std::string_view name;
  Data (*convert)(const DataCall&);
  std::string_view limits;
};

std::span<const DataOperator> data_operators();

Data convert_loop(const DataCall& node);

}  // namespace tw::onnx
