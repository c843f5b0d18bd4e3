// The JSON of a region, as the built-in plug-ins read it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tw::runtime {

/// A number that is known only at run time stands as a code, far below any real one.
using Numbers = std::vector<std::int64_t>;
bool is_symbolic(std::int64_t number);

struct RegionTensor {
  std::string dtype;
  Numbers shape;
  bool constant = false;
  std::optional<double> value;  ///< Of a constant with one element.

  int rank() const { return static_cast<int>(shape.size()); }
};

struct RegionNode {
  std::string op;
  Numbers inputs, outputs;
  std::map<std::string, Numbers> integers;  ///< A single integer is a list of one.
  std::map<std::string, std::string> texts;
  bool continues = false;  ///< Whether it is in one composite with the node before it.

  std::int64_t integer(const std::string& name) const { return integers.at(name).at(0); }

  /// A list that is all `fallback` if it is empty.
  Numbers list(const std::string& name, int count, std::int64_t fallback) const;
};

struct Region {
  explicit Region(std::string_view json);

  /// The same with numbers for its codes.
  Region with_sizes(const std::int64_t* sizes) const;

  const RegionTensor& input(const RegionNode& node, int i) const { return tensors[node.inputs[i]]; }
  const RegionTensor& result(const RegionNode& node) const { return tensors[node.outputs[0]]; }

  std::vector<RegionTensor> tensors;
  Numbers inputs, outputs;
  std::vector<RegionNode> nodes;
  std::int64_t size_count = 0;
};

std::int64_t volume(std::span<const std::int64_t> shape);

}  // namespace tw::runtime
