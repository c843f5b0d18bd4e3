#include "formula.h"

#include <nlohmann/json.hpp>

Formula::Formula(const char* region) {
  const auto root = nlohmann::json::parse(region);
  const auto& shape = root["tensors"][0]["shape"];
  for (const auto& tensor : root["tensors"]) {
    if (tensor["dtype"] != "float32") refusal = "it takes only float32";
    if (tensor["shape"] != shape) refusal = "it does not broadcast";
    ++tensor_count;
  }
  for (const auto& node : root["nodes"]) {
    const auto op = node["op"].get<std::string>();
    if (op != "add" && op != "subtract" && op != "multiply" && op != "relu") {
      refusal = "it only adds, subtracts, multiplies and rectifies";
      return;
    }
    steps.push_back({op, node["inputs"].front(), node["inputs"].back(), node["outputs"][0]});
  }
  root["inputs"].get_to(inputs);
  root["outputs"].get_to(outputs);
  for (const auto& size : shape) {
    if (size.is_object()) {
      open_sizes.push_back(size["size"]);
    } else {
      fixed_size *= size.get<std::int64_t>();
    }
  }
}
