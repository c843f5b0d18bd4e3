// The numbers in the switches are those of the fields in onnx.proto.
#include "import/onnx/proto.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/onnx/tensors.h"
#include "import/onnx/wire.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

constexpr int max_graph_depth = 32;
constexpr int sparse_tensor_type = 11;

std::string_view read_domain(Message& message) {
  const std::string_view domain = read_text(message);
  return domain == "ai.onnx" ? std::string_view() : domain;
}

void read_opset(Message message, Opsets& opsets) {
  std::string_view domain;
  std::int64_t version = 0;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): domain = read_domain(message); break;
      case number_field(2): version = message.get_int64(); break;
      default: message.skip();
    }
  }
  opsets[domain] = static_cast<int>(std::clamp<std::int64_t>(version, 0, 1 << 20));
}

/// Some exporters write a negative number or a placeholder for a size that has no name.
Dim read_dim(Message message) {
  Dim dim = std::string();
  while (message.next()) {
    if (message.tag_and_type() == number_field(1)) {
      if (const std::int64_t size = message.get_int64(); size >= 0) dim = size;
    } else if (message.tag_and_type() == bytes_field(2)) {
      const std::string_view name = read_text(message);
      if (name != "?" && name != "None" && name != "-1") dim = std::string(name);
    } else {
      message.skip();
    }
  }
  return dim;
}

void read_tensor_type(Message message, ValueInfo& info) {
  info.is_tensor = true;
  while (message.next()) {
    if (message.tag_and_type() == number_field(1)) {
      info.type_code = message.get_int64();
    } else if (message.tag_and_type() == bytes_field(2)) {
      info.shape.emplace();
      for (Message shape = message.get_message();
           shape.next(1, protozero::pbf_wire_type::length_delimited);) {
        info.shape->push_back(read_dim(shape.get_message()));
      }
    } else {
      message.skip();
    }
  }
}

ValueInfo read_value_info(Message message) {
  ValueInfo info;
  while (message.next()) {
    if (message.tag_and_type() == bytes_field(1)) {
      info.name = read_text(message);
    } else if (message.tag_and_type() == bytes_field(2)) {
      Message type = message.get_message();
      if (type.next(1, protozero::pbf_wire_type::length_delimited)) {
        read_tensor_type(type.get_message(), info);
      }
    } else {
      message.skip();
    }
  }
  return info;
}

class Parser {
 public:
  explicit Parser(const ModelSource& source) : tensors_(source) {}

  ModelProto read_model(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(2): model.producer = read_text(message); break;
        case bytes_field(7):
          model.graph = read_graph(message.get_message(), 0);
          has_graph = true;
          break;
        case bytes_field(8): read_opset(message.get_message(), model.opsets); break;
        case bytes_field(25): read_function(message.get_message(), model); break;
        default: message.skip();
      }
    }
    // A file that was cut between two fields is still valid protobuf.
    if (!has_graph || model.opsets.empty()) {
      throw InvalidModel(
          fmt::format("the file is truncated or is not an ONNX model, since it has no {}; download "
                      "or export it again",
                      has_graph ? "opset" : "graph"));
    }
    return model;
  }

 private:
  GraphProto read_graph(Message message, int depth) {
    if (depth > max_graph_depth) {
      throw Unsupported(fmt::format("subgraphs nest more than {} deep", max_graph_depth));
    }
    GraphProto graph;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): graph.nodes.push_back(read_node(message.get_message(), depth)); break;
        case bytes_field(5):
          graph.initializers.push_back(tensors_.read(message.get_message()));
          break;
        case bytes_field(11): graph.inputs.push_back(read_value_info(message.get_message())); break;
        case bytes_field(12):
          graph.outputs.push_back(read_value_info(message.get_message()).name);
          break;
        case bytes_field(15):
          graph.initializers.push_back(tensors_.read_sparse(message.get_message()));
          break;
        default: message.skip();
      }
    }
    sort_nodes(graph);
    return graph;
  }

  NodeProto read_node(Message message, int depth) {
    NodeProto node;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): node.inputs.push_back(read_text(message)); break;
        case bytes_field(2): node.outputs.push_back(read_text(message)); break;
        case bytes_field(3): node.name = read_text(message); break;
        case bytes_field(4): node.type = read_text(message); break;
        case bytes_field(5):
          node.attributes.push_back(read_attribute(message.get_message(), depth));
          break;
        case bytes_field(7): node.domain = read_domain(message); break;
        case bytes_field(8): node.overload = read_text(message); break;
        default: message.skip();
      }
    }
    for (const std::string_view output : node.outputs) {
      if (node.name.empty()) node.name = output;
    }
    return node;
  }

  AttributeProto read_attribute(Message message, int depth) {
    using Type = AttributeProto::Type;
    AttributeProto attribute;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): attribute.name = read_text(message); break;
        case float_field(2): attribute.real = message.get_float(); break;
        case number_field(3): attribute.integer = message.get_int64(); break;
        case bytes_field(4): attribute.text = read_text(message); break;
        case bytes_field(5):
          attribute.tensor = std::make_shared<TensorProto>(tensors_.read(message.get_message()));
          break;
        case bytes_field(6):
          attribute.graph =
              std::make_shared<GraphProto>(read_graph(message.get_message(), depth + 1));
          break;
        case float_field(7): attribute.reals.push_back(message.get_float()); break;
        case bytes_field(7):
          for (const float value : message.get_packed_float()) attribute.reals.push_back(value);
          break;
        case number_field(8):
        case bytes_field(8): read_integers(message, attribute.integers); break;
        case bytes_field(9): attribute.texts.push_back(read_text(message)); break;
        case number_field(20): {
          const std::uint64_t code = message.get_uint64();
          if (code <= static_cast<int>(Type::Texts)) attribute.type = static_cast<Type>(code);
          if (code == sparse_tensor_type) attribute.type = Type::Tensor;
          break;
        }
        case bytes_field(21): attribute.reference = read_text(message); break;
        case bytes_field(22):
          attribute.tensor =
              std::make_shared<TensorProto>(tensors_.read_sparse(message.get_message()));
          break;
        default: message.skip();
      }
    }
    const bool lacks_value = (attribute.type == Type::Tensor && !attribute.tensor) ||
                             (attribute.type == Type::Graph && !attribute.graph);
    if (lacks_value) attribute.type = Type::Other;
    return attribute;
  }

  void read_function(Message message, ModelProto& model) {
    FunctionProto function;
    GraphProto& body = function.body;
    std::string_view domain;
    std::string_view name;
    std::string_view overload;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case bytes_field(1): name = read_text(message); break;
        case bytes_field(4): body.inputs.push_back({read_text(message)}); break;
        case bytes_field(5): body.outputs.push_back(read_text(message)); break;
        case bytes_field(7): body.nodes.push_back(read_node(message.get_message(), 0)); break;
        case bytes_field(9): read_opset(message.get_message(), function.opsets); break;
        case bytes_field(10): domain = read_domain(message); break;
        case bytes_field(11):
          function.defaults.push_back(read_attribute(message.get_message(), 0));
          break;
        case bytes_field(13): overload = read_text(message); break;
        default: message.skip();
      }
    }
    with_context([&] { return "function " + quote(name); }, [&] { sort_nodes(body); });
    model.functions[{domain, name, overload}] = std::move(function);
  }

  TensorReader tensors_;
};

}  // namespace

std::string NodeProto::qualified_type() const {
  return domain.empty() ? std::string(type) : fmt::format("{}.{}", domain, type);
}

const FunctionProto* ModelProto::function(const NodeProto& node) const {
  const auto found = functions.find({node.domain, node.type, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

ModelProto parse_model(const ModelSource& source) {
  try {
    return Parser(source).read_model(Message(source.bytes.data(), source.bytes.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    throw InvalidModel(
        "the file is truncated or is not an ONNX model; download or export it again");
  } catch (const protozero::exception&) {
    throw InvalidModel("the file is damaged or is not an ONNX model; download or export it again");
  }
}

}  // namespace tw::onnx
