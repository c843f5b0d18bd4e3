#include "import/tflite/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/graph.h"
#include "import/tflite/schema.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::tflite {
namespace {

constexpr int complex_code = 8;
constexpr int resource_code = 13;
constexpr int int4_code = 17;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By code.
constexpr auto element_types = std::to_array<ElementType>({
    {"float32", DType::Float32},
    {"float16", DType::Float16},
    {"int32", DType::Int32},
    {"uint8", DType::UInt8},
    {"int64", DType::Int64},
    {"string"},
    {"bool", DType::Bool},
    {"int16", DType::Int16},
    {"complex64", DType::UInt64},
    {"int8", DType::Int8},
    {"float64", DType::Float64},
    {"complex128"},
    {"uint64", DType::UInt64},
    {"resource"},
    {"variant"},
    {"uint32", DType::UInt32},
    {"uint16", DType::UInt16},
    {"int4", DType::Int8},
    {"bfloat16", DType::BFloat16},
});

bool is_supported(int type_code) {
  return type_code < std::ssize(element_types) && element_types[type_code].dtype;
}

std::string name_of(schema::Builtin builtin) {
  const std::string name = schema::EnumNameBuiltin(builtin);
  return name.empty() ? fmt::format("builtin {}", static_cast<int>(builtin)) : name;
}

template <class T>
const T& entry(const std::vector<T>& list, std::int64_t index, std::string_view kind) {
  if (index < 0 || index >= std::ssize(list)) {
    throw InvalidModel(fmt::format("there is no {} {}; the file has {}", kind, index, list.size()));
  }
  return list[index];
}

class Parser {
 public:
  explicit Parser(const ModelSource& source)
      : source_(source),
        root_(verified_model(source.bytes)),
        codes_(tables_of(root_.codes())),
        buffers_(tables_of(root_.buffers())),
        bytes_left_(max_growth * static_cast<double>(source.bytes.size()) + spare_bytes) {}

  std::vector<Subgraph> run(const std::string& signature) {
    if (const std::int64_t version = root_.version(); version != 3) {
      throw Unsupported(fmt::format("the schema has version {}; only 3 is supported", version));
    }
    std::vector<Subgraph> graphs;
    for (const auto* graph : tables_of(root_.subgraphs())) graphs.push_back(read(*graph));
    if (graphs.empty()) throw InvalidModel("the model has no graph");
    if (!signature.empty()) graphs[0] = graph_of(signature, graphs);
    // What only another signature runs need not be supported.
    for (const auto* each : tables_of(root_.signatures())) {
      const std::int64_t index = each->subgraph();
      if (index > 0 && index < std::ssize(graphs)) graphs[index].operators.clear();
    }
    return graphs;
  }

 private:
  // Any number of tables may share one list, and a sparse tensor may be nearly all zeros.
  static constexpr double max_growth = 64;
  static constexpr double spare_bytes = 1 << 24;

  void spend(double bytes) {
    bytes_left_ -= bytes;
    if (bytes_left_ < 0) {
      throw Unsupported(fmt::format("the file expands to over {} times its size", max_growth));
    }
  }

  template <class List>
  List counted(List list) {
    spend(static_cast<double>(list.size() * sizeof(list[0])));
    return list;
  }

  Ints tensor_indices(const flatbuffers::Vector<std::int32_t>* list, const Subgraph& graph,
                      bool optional = false) {
    Ints indices = counted(list_of(list));
    for (const std::int64_t index : indices) {
      if (!optional || index != omitted) entry(graph.tensors, index, "tensor");
    }
    return indices;
  }

  const schema::Signature& find_signature(const std::string& name) {
    std::vector<std::string> known;
    for (const auto* signature : tables_of(root_.signatures())) {
      if (bytes_of(signature->name()) == name) return *signature;
      known.push_back(counted(quote(bytes_of(signature->name()))));
    }
    throw InvalidInput(fmt::format("the model has no signature {}; it has {}", quote(name),
                                   known.empty() ? "none" : join(known)));
  }

  /// The signature's graph, with the signature's inputs, outputs and names.
  Subgraph graph_of(const std::string& name, const std::vector<Subgraph>& graphs) {
    const schema::Signature& signature = find_signature(name);
    Subgraph graph = entry(graphs, signature.subgraph(), "subgraph");
    const auto read_ports = [&](const auto* ports, Ints& indices) {
      std::vector<std::string> names;
      indices.clear();
      for (const schema::Port* port : tables_of(ports)) {
        entry(graph.tensors, indices.emplace_back(port->tensor()), "tensor");
        names.push_back(counted(std::string(bytes_of(port->name()))));
      }
      return names;
    };
    graph.output_names = read_ports(signature.outputs(), graph.outputs);
    const std::vector<std::string> inputs = read_ports(signature.inputs(), graph.inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) graph.tensors[graph.inputs[i]].name = inputs[i];
    return graph;
  }

  Subgraph read(const schema::Subgraph& table) {
    Subgraph graph;
    for (const auto* tensor : tables_of(table.tensors())) {
      std::string name = counted(std::string(bytes_of(tensor->name())));
      if (name.empty()) name = fmt::format("tensor_{}", graph.tensors.size());
      graph.tensors.push_back(with_context([&] { return "tensor " + quote(name); },
                                           [&] { return read_tensor(*tensor, name); }));
    }
    graph.inputs = tensor_indices(table.inputs(), graph);
    graph.outputs = tensor_indices(table.outputs(), graph);
    for (const std::int64_t index : graph.outputs)
      graph.output_names.push_back(counted(graph.tensors[index].name));
    for (const TensorDef& tensor : graph.tensors) {
      if (tensor.blocks)
        with_context([&] { return "tensor " + quote(tensor.name); },
                     [&] { check_blocks(tensor, graph); });
    }
    for (const auto* op : tables_of(table.operators())) {
      graph.operators.push_back(
          with_context([&] { return fmt::format("operator {}", graph.operators.size()); },
                       [&] { return read_operator(*op, graph); }));
    }
    return graph;
  }

  OperatorDef read_operator(const schema::Operator& table, const Subgraph& graph) {
    spend(sizeof(OperatorDef));
    const schema::OperatorCode& code = *entry(codes_, table.code_index(), "operator code");
    const schema::Builtin builtin{std::max<int>(code.small_code(), code.code())};
    const bool is_custom = builtin == schema::Builtin::CUSTOM;
    return {counted(is_custom ? std::string(bytes_of(code.custom_name())) : name_of(builtin)),
            is_custom,
            tensor_indices(table.inputs(), graph, true),
            tensor_indices(table.outputs(), graph),
            &table,
            locate(bytes_of(table.custom_options()), table.custom_offset(), table.custom_size()),
            tensor_indices(table.intermediates(), graph)};
  }

  TensorDef read_tensor(const schema::Tensor& table, const std::string& name) {
    spend(sizeof(TensorDef));
    TensorDef tensor{.name = name,
                     .type_code = table.type(),
                     .shape = counted(list_of(table.shape())),
                     .signature = counted(list_of(table.signature())),
                     .is_variable = table.is_variable()};
    if (tensor.signature.size() != tensor.shape.size()) tensor.signature = tensor.shape;
    // The operators that use other types are refused, which makes the better message.
    if (!is_supported(tensor.type_code)) return tensor;
    if (table.external_buffer() != 0) {
      throw Unsupported("weights in another file are not supported");
    }
    if (is_integer(tensor.dtype())) {
      const schema::Quantization& scales = or_empty(table.quantization());
      if (scales.details_type() == schema::Details::Blockwise) {
        tensor.blocks = read_blocks(or_empty(scales.details_as_Blockwise()), tensor);
      } else {
        tensor.quantization = read_quantization(scales, tensor);
      }
    }
    const std::string_view bytes = contents(table.buffer());
    if (!bytes.empty()) tensor.data = read_data(tensor, bytes, table.sparsity());
    return tensor;
  }

  Blocks read_blocks(const schema::Blockwise& table, const TensorDef& tensor) {
    Blocks blocks{table.scales(), table.zero_points(), std::ssize(tensor.shape) - 1, table.size()};
    if (const Ints shape = counted(list_of(table.shape())); !shape.empty()) {
      const auto largest = std::ranges::max_element(shape);
      if (shape.size() != tensor.shape.size() ||
          std::ranges::count(shape, 1) + 1 < std::ssize(shape))
        throw Unsupported("blocks of the shape " + shape_text(shape) + " are not supported");
      blocks.axis = largest - shape.begin();
      blocks.size = *largest;
    }
    if (blocks.axis < 0 || blocks.size < 1)
      throw InvalidModel(fmt::format("it cannot have blocks of {} elements", blocks.size));
    return blocks;
  }

  static void check_blocks(const TensorDef& tensor, const Subgraph& graph) {
    const TensorDef& scales = entry(graph.tensors, tensor.blocks->scales, "tensor");
    const std::int64_t zeros = tensor.blocks->zero_points;
    if (!tensor.data || !scales.data ||
        (zeros != omitted && !entry(graph.tensors, zeros, "tensor").data))
      throw Unsupported("only constants can have blockwise scales, which must be constants too");
    if (!is_float(scales.dtype())) throw InvalidModel("its scales are not floats");
  }

  Quantization read_quantization(const schema::Quantization& table, const TensorDef& tensor) {
    if (table.details_type() != schema::Details::NONE) {
      throw Unsupported("only quantization by tensor, by channel or by block is supported");
    }
    Quantization q{counted(list_of<double>(table.scales())), counted(list_of(table.zero_points())),
                   // Old converters give a bias the axis of its weights.
                   tensor.shape.size() == 1 ? 0 : table.axis()};
    if (q.scales.empty() || q.scales == Reals{0}) return {};
    if (q.zero_points.size() == 1) q.zero_points.resize(q.scales.size(), Ints(q.zero_points)[0]);
    if (q.zero_points.size() != q.scales.size()) {
      throw InvalidModel(fmt::format("it has {} scales but {} zero points", q.scales.size(),
                                     q.zero_points.size()));
    }
    for (const double scale : q.scales) {
      if (!std::isfinite(scale) || scale < 0) {
        throw InvalidModel(fmt::format("it has the scale {}", scale));
      }
    }
    const DType type = tensor.dtype();
    const std::int64_t count = std::int64_t{1} << 8 * std::min(size_of(type), 4);
    const std::int64_t first = is_signed(type) ? -count / 2 : 0;
    for (const std::int64_t zero : q.zero_points) {
      if (zero < first || zero >= first + count) {
        throw InvalidModel(fmt::format("{} cannot have the zero point {}", dtype_name(type), zero));
      }
    }
    if (q.scales.size() > 1 && entry(tensor.shape, q.axis, "axis") != std::ssize(q.scales)) {
      throw InvalidModel(
          fmt::format("it has {} scales for {} channels", q.scales.size(), tensor.shape[q.axis]));
    }
    return q;
  }

  std::string_view contents(std::int64_t index) const {
    if (index == 0 && buffers_.empty()) return {};
    const schema::Buffer& buffer = *entry(buffers_, index, "buffer");
    return locate(bytes_of(buffer.data()), buffer.offset(), buffer.size());
  }

  /// Bytes lie either inside the FlatBuffer or, in a large file, after it.
  std::string_view locate(std::string_view inside, std::uint64_t offset, std::uint64_t size) const {
    if (offset <= 1) return inside;
    if (offset > source_.bytes.size() || size > source_.bytes.size() - offset) {
      throw InvalidModel("its data lies past the end of the file, which may be truncated");
    }
    return source_.bytes.substr(offset, size);
  }

  Array read_data(const TensorDef& tensor, std::string_view bytes,
                  const schema::Sparsity* sparsity) {
    const DType type = tensor.dtype();
    const bool is_packed = tensor.type_code == int4_code;
    double needed = size_of(type);
    for (const std::int64_t size : tensor.shape) needed *= static_cast<double>(size);
    const double stored = is_packed ? std::ceil(needed / 2) : needed;
    if (std::ranges::any_of(tensor.shape, [](std::int64_t size) { return size <= 0; }) ||
        (!sparsity && stored > static_cast<double>(bytes.size()))) {
      throw InvalidModel(fmt::format("{} bytes do not fill the shape {} of {}", bytes.size(),
                                     shape_text(tensor.shape), dtype_name(type)));
    }
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type) == 0;
    if (is_aligned && !is_packed && !sparsity && type != DType::Bool) {
      return {type, tensor.shape, const_cast<char*>(bytes.data()), source_.owner};
    }
    spend(needed);
    Array array(type, tensor.shape);
    const std::span result(array.data<std::int8_t>(), array.bytes());
    if (sparsity) {
      if (is_packed || type == DType::Bool) throw Unsupported("this type cannot be sparse");
      std::ranges::fill(result, 0);
      densify(*sparsity, bytes, array);
      return array;
    }
    for (std::size_t i = 0; i < result.size(); ++i) {
      const int value = is_packed             ? ((bytes[i / 2] >> 4 * (i % 2) & 15) ^ 8) - 8
                        : type == DType::Bool ? int{bytes[i] != 0}
                                              : int{bytes[i]};
      result[i] = static_cast<std::int8_t>(value);
    }
    return array;
  }

  const ModelSource& source_;
  const schema::Model& root_;
  std::vector<const schema::OperatorCode*> codes_;
  std::vector<const schema::Buffer*> buffers_;
  double bytes_left_;
};

}  // namespace

double Quantization::scale() const {
  if (scales.size() != 1) {
    throw InvalidModel(fmt::format("a tensor has {} scales where it needs one", scales.size()));
  }
  return scales[0];
}

std::int64_t Quantization::zero_point() const {
  scale();
  return zero_points[0];
}

DType TensorDef::dtype() const {
  if (is_supported(type_code)) return *element_types[type_code].dtype;
  throw Unsupported(
      fmt::format("the tensor {} has the type {}, which is not supported", quote(name),
                  type_code < std::ssize(element_types) ? std::string(element_types[type_code].name)
                                                        : std::to_string(type_code)));
}

bool TensorDef::is_complex() const { return type_code == complex_code; }

bool TensorDef::is_resource() const { return type_code == resource_code; }

bool TensorDef::is_quantized() const {
  return !quantization.scales.empty() && size_of(dtype()) <= 2;
}

std::vector<Subgraph> parse_model(const ModelSource& source, const std::string& signature) {
  return Parser(source).run(signature);
}

}  // namespace tw::tflite
