#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/dtype.h"

namespace tw {

/// A size, or the name of a size that is known only when the model runs.
using Dim = std::variant<std::int64_t, std::string>;

/// An input or an output of a model.
struct TensorInfo {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<Dim> shape;
};

/// One step of a compiled model.
struct KernelInfo {
  std::string name;
  std::vector<std::string> nodes;  ///< The names that its nodes have in the source model.
  std::vector<std::string> ops;
  std::string implementation;
  std::string device;    ///< "cpu", "opencl", "cuda" or a library's name.
  std::string schedule;  ///< "default", "record" or "user".
  std::string reason;    ///< Why it runs where and how it does, if there was a choice.
};

}  // namespace tw
