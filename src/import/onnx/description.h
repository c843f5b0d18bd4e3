// What an ONNX file says about itself that compiling has no use for.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "import/onnx/proto.h"

namespace tw::onnx {

/// The keys of a ZipMap. One of the lists is empty.
struct Labels {
  Ints numbers;
  Names texts;
};

/// Text points into the file's bytes.
struct Description {
  std::string_view producer, domain, text, graph_name, graph_text;
  std::int64_t version = 0;
  std::map<std::string_view, std::string_view> properties;

  /// Of the inputs and outputs, as declared. A size without a name has the empty one.
  std::map<std::string_view, std::vector<Dim>> shapes;

  /// By the name of each value that a ZipMap gives.
  std::map<std::string_view, Labels> labels;
};

/// Passes over the weights. Gives nothing for bytes that are no ONNX model.
Description read_description(std::string_view bytes);

}  // namespace tw::onnx
