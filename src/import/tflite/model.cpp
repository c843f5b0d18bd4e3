#include "import/tflite/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/graph.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::tflite {
namespace {

// The numbers of the fields, as TFLite's schema has them.
// clang-format off
namespace model_field { enum : std::uint8_t { Version, OperatorCodes, Subgraphs, Description, Buffers, Signatures = 7 }; }
namespace signature_field { enum : std::uint8_t { Inputs, Outputs, Key, Subgraph = 4 }; }
namespace port_field { enum : std::uint8_t { Name, Tensor }; }
namespace block_field { enum : std::uint8_t { Scales, ZeroPoints, Size, Shape }; }
namespace code_field { enum : std::uint8_t { DeprecatedCode, CustomCode, Version, BuiltinCode }; }
namespace graph_field { enum : std::uint8_t { Tensors, Inputs, Outputs, Operators }; }
namespace buffer_field { enum : std::uint8_t { Data, Offset, Size }; }
namespace scale_field { enum : std::uint8_t { Scale = 2, ZeroPoint, DetailsType, Details, Axis }; }
namespace operator_field {
enum : std::uint8_t { Code, Inputs, Outputs, OptionsType, Options, CustomOptions, Intermediates = 8,
                      LargeOptionsOffset, LargeOptionsSize, StablehloOptions = 12 };
}
namespace tensor_field {
enum : std::uint8_t { Shape, Type, Buffer, Name, Quantization, IsVariable, Sparsity, Signature, ExternalBuffer = 10 };
}
// clang-format on

constexpr int blockwise_code = 2;
constexpr int custom_code = 32;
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
        root_(Table::root(source.bytes)),
        codes_(root_.tables(model_field::OperatorCodes)),
        buffers_(root_.tables(model_field::Buffers)),
        bytes_left_(max_growth * static_cast<double>(source.bytes.size()) + spare_bytes) {}

  std::vector<Subgraph> run(const std::string& signature) {
    if (const std::int64_t version = root_.integer(model_field::Version); version != 3) {
      throw Unsupported(fmt::format("the schema has version {}; only 3 is supported", version));
    }
    std::vector<Subgraph> graphs;
    for (const Table& graph : root_.tables(model_field::Subgraphs)) graphs.push_back(read(graph));
    if (graphs.empty()) throw InvalidModel("the model has no graph");
    if (!signature.empty()) graphs[0] = graph_of(signature, graphs);
    // What only another signature runs need not be supported.
    for (const Table& each : root_.tables(model_field::Signatures)) {
      const std::int64_t index = each.integer(signature_field::Subgraph);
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

  Ints tensor_indices(const Table& table, int field, const Subgraph& graph, bool optional = false) {
    Ints indices = counted(table.list<std::int32_t>(field));
    for (const std::int64_t index : indices) {
      if (!optional || index != omitted) entry(graph.tensors, index, "tensor");
    }
    return indices;
  }

  Table find_signature(const std::string& name) {
    std::vector<std::string> known;
    for (const Table& signature : root_.tables(model_field::Signatures)) {
      if (signature.bytes(signature_field::Key) == name) return signature;
      known.push_back(counted(quote(signature.bytes(signature_field::Key))));
    }
    throw InvalidInput(fmt::format("the model has no signature {}; it has {}", quote(name),
                                   known.empty() ? "none" : join(known)));
  }

  /// The signature's graph, with the signature's inputs, outputs and names.
  Subgraph graph_of(const std::string& name, const std::vector<Subgraph>& graphs) {
    const Table signature = find_signature(name);
    Subgraph graph = entry(graphs, signature.integer(signature_field::Subgraph), "subgraph");
    const auto read_ports = [&](int field, Ints& indices) {
      std::vector<std::string> names;
      indices.clear();
      for (const Table& port : signature.tables(field)) {
        entry(graph.tensors, indices.emplace_back(port.integer(port_field::Tensor)), "tensor");
        names.push_back(counted(std::string(port.bytes(port_field::Name))));
      }
      return names;
    };
    graph.output_names = read_ports(signature_field::Outputs, graph.outputs);
    const std::vector<std::string> inputs = read_ports(signature_field::Inputs, graph.inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) graph.tensors[graph.inputs[i]].name = inputs[i];
    return graph;
  }

  Subgraph read(const Table& table) {
    Subgraph graph;
    for (const Table& tensor : table.tables(graph_field::Tensors)) {
      std::string name = counted(std::string(tensor.bytes(tensor_field::Name)));
      if (name.empty()) name = fmt::format("tensor_{}", graph.tensors.size());
      graph.tensors.push_back(with_context([&] { return "tensor " + quote(name); },
                                           [&] { return read_tensor(tensor, name); }));
    }
    graph.inputs = tensor_indices(table, graph_field::Inputs, graph);
    graph.outputs = tensor_indices(table, graph_field::Outputs, graph);
    for (const std::int64_t index : graph.outputs)
      graph.output_names.push_back(counted(graph.tensors[index].name));
    for (const TensorDef& tensor : graph.tensors) {
      if (tensor.blocks)
        with_context([&] { return "tensor " + quote(tensor.name); },
                     [&] { check_blocks(tensor, graph); });
    }
    for (const Table& op : table.tables(graph_field::Operators)) {
      graph.operators.push_back(
          with_context([&] { return fmt::format("operator {}", graph.operators.size()); },
                       [&] { return read_operator(op, graph); }));
    }
    return graph;
  }

  OperatorDef read_operator(const Table& table, const Subgraph& graph) {
    spend(sizeof(OperatorDef));
    const Table& code = entry(codes_, table.integer(operator_field::Code), "operator code");
    const std::int64_t builtin = std::max<std::int64_t>(code.byte(code_field::DeprecatedCode),
                                                        code.integer(code_field::BuiltinCode));
    const bool is_custom = builtin == custom_code;
    return {counted(is_custom ? std::string(code.bytes(code_field::CustomCode))
                              : builtin_name(builtin)),
            is_custom,
            tensor_indices(table, operator_field::Inputs, graph, true),
            tensor_indices(table, operator_field::Outputs, graph),
            table.byte(operator_field::OptionsType),
            table.table(operator_field::Options),
            table.table(operator_field::StablehloOptions),
            bytes_of(table, operator_field::CustomOptions, operator_field::LargeOptionsOffset),
            tensor_indices(table, operator_field::Intermediates, graph)};
  }

  TensorDef read_tensor(const Table& table, const std::string& name) {
    spend(sizeof(TensorDef));
    TensorDef tensor{.name = name,
                     .type_code = table.byte(tensor_field::Type),
                     .shape = counted(table.list<std::int32_t>(tensor_field::Shape)),
                     .signature = counted(table.list<std::int32_t>(tensor_field::Signature)),
                     .is_variable = table.flag(tensor_field::IsVariable)};
    if (tensor.signature.size() != tensor.shape.size()) tensor.signature = tensor.shape;
    // The operators that use other types are refused, which makes the better message.
    if (!is_supported(tensor.type_code)) return tensor;
    if (table.integer(tensor_field::ExternalBuffer) != 0) {
      throw Unsupported("weights in another file are not supported");
    }
    if (is_integer(tensor.dtype())) {
      const Table scales = table.table(tensor_field::Quantization);
      if (scales.byte(scale_field::DetailsType) == blockwise_code) {
        tensor.blocks = read_blocks(scales.table(scale_field::Details), tensor);
      } else {
        tensor.quantization = read_quantization(scales, tensor);
      }
    }
    const std::string_view bytes = contents(table.integer(tensor_field::Buffer));
    if (!bytes.empty()) tensor.data = read_data(tensor, bytes, table.table(tensor_field::Sparsity));
    return tensor;
  }

  Blocks read_blocks(const Table& table, const TensorDef& tensor) {
    Blocks blocks{table.integer(block_field::Scales), table.integer(block_field::ZeroPoints),
                  std::ssize(tensor.shape) - 1, table.integer(block_field::Size)};
    if (const Ints shape = counted(table.list<std::int32_t>(block_field::Shape)); !shape.empty()) {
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

  Quantization read_quantization(const Table& table, const TensorDef& tensor) {
    if (table.byte(scale_field::DetailsType) != 0) {
      throw Unsupported("only quantization by tensor, by channel or by block is supported");
    }
    Quantization q{counted(table.list<float, double>(scale_field::Scale)),
                   counted(table.list<std::int64_t>(scale_field::ZeroPoint)),
                   // Old converters give a bias the axis of its weights.
                   tensor.shape.size() == 1 ? 0 : table.integer(scale_field::Axis)};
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
    return bytes_of(entry(buffers_, index, "buffer"), buffer_field::Data, buffer_field::Offset);
  }

  /// A large file keeps bytes after the FlatBuffer, and has fields for their offset and then size.
  std::string_view bytes_of(const Table& table, int inner_field, int offset_field) const {
    const auto offset = table.scalar<std::uint64_t>(offset_field);
    const auto size = table.scalar<std::uint64_t>(offset_field + 1);
    if (offset <= 1) return table.bytes(inner_field);
    if (offset > source_.bytes.size() || size > source_.bytes.size() - offset) {
      throw InvalidModel("its data lies past the end of the file, which may be truncated");
    }
    return source_.bytes.substr(offset, size);
  }

  Array read_data(const TensorDef& tensor, std::string_view bytes, const Table& sparsity) {
    const DType type = tensor.dtype();
    const bool is_packed = tensor.type_code == int4_code;
    double needed = size_of(type);
    for (const std::int64_t size : tensor.shape) needed *= static_cast<double>(size);
    const double stored = is_packed ? std::ceil(needed / 2) : needed;
    if (std::ranges::any_of(tensor.shape, [](std::int64_t size) { return size <= 0; }) ||
        (!sparsity.is_present() && stored > static_cast<double>(bytes.size()))) {
      throw InvalidModel(fmt::format("{} bytes do not fill the shape {} of {}", bytes.size(),
                                     shape_text(tensor.shape), dtype_name(type)));
    }
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type) == 0;
    if (is_aligned && !is_packed && !sparsity.is_present() && type != DType::Bool) {
      return {type, tensor.shape, const_cast<char*>(bytes.data()), source_.owner};
    }
    spend(needed);
    Array array(type, tensor.shape);
    const std::span result(array.data<std::int8_t>(), array.bytes());
    if (sparsity.is_present()) {
      if (is_packed || type == DType::Bool) throw Unsupported("this type cannot be sparse");
      std::ranges::fill(result, 0);
      densify(sparsity, bytes, array);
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
  Table root_;
  std::vector<Table> codes_, buffers_;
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
