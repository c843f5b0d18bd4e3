// The parts of an ONNX file that the importer uses. Text points into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "import/source.h"
#include "tilewright/array.h"
#include "tilewright/signature.h"

namespace tw::onnx {

using Names = std::vector<std::string_view>;

/// The version of each domain. The default domain has the empty name.
using Opsets = std::map<std::string_view, int>;

/// The element type with that number in ONNX. Throws `Unsupported` for one that Tilewright lacks.
DType element_type(std::int64_t code);

struct TensorProto {
  std::string_view name;
  std::int64_t type_code = 0;
  std::optional<Array> array;    ///< Nothing if the type is not supported.
  std::optional<Array> nibbles;  ///< Those of an int4 or uint4 tensor, each in a byte.

  /// Throws `Unsupported` if there are none.
  const Array& elements() const;

  /// Those, the nibbles, or null. The caller sees to it that only DequantizeLinear reads those.
  const Array* initializer() const;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = false;
  std::int64_t type_code = 0;
  std::optional<std::vector<Dim>> shape;
};

struct GraphProto;

struct AttributeProto {
  /// As the file numbers them. A sparse tensor is read as a dense one.
  enum class Type : std::uint8_t {
    Other,
    Real,
    Integer,
    Text,
    Tensor,
    Graph,
    Reals,
    Integers,
    Texts
  };

  std::string_view name;
  std::string_view reference;  ///< The attribute of the enclosing function that gives its value.
  Type type = Type::Other;
  double real = 0;
  std::int64_t integer = 0;
  std::string_view text;
  Reals reals;
  Ints integers;
  Names texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;  ///< That of its first output, if the file gives none.
  std::string_view domain, type, overload;
  Names inputs, outputs;  ///< An empty name stands for one that is left out.
  std::vector<AttributeProto> attributes;

  /// Such as "Conv" or "com.example.Blur".
  std::string qualified_type() const;
};

struct GraphProto {
  std::vector<NodeProto> nodes;  ///< In an order in which they can run.
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  Names outputs;
  Names captures;  ///< What it reads from the graphs around it.
};

struct FunctionProto {
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer;
  GraphProto graph;
  Opsets opsets;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, FunctionProto>
      functions;

  /// The function that a node calls, or null.
  const FunctionProto* function(const NodeProto& node) const;
};

/// Throws `InvalidModel` if the file is malformed, or if its external data cannot be read.
ModelProto parse_model(const ModelSource& source);

/// Puts the nodes in order, fills in `captures`, and drops each `Constant` that nothing reads if
/// its type is not supported. Throws `InvalidModel` at a cycle, and at a name that is defined
/// twice.
void sort_nodes(GraphProto& graph);

}  // namespace tw::onnx
