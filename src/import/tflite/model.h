// What the importer needs of a TFLite file. Every index in it is in range.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "import/source.h"
#include "tilewright/array.h"

namespace tw::tflite {

namespace schema {
struct Operator;
struct Sparsity;
}  // namespace schema

/// The integer `q` stands for `scale * (q - zero_point)`.
struct Quantization {
  Reals scales;  ///< None, one, or one for each position along `axis`. Finite, and not negative.
  Ints zero_points;
  std::int64_t axis = 0;

  /// Both throw `InvalidModel` unless there is one scale for the whole tensor.
  double scale() const;
  std::int64_t zero_point() const;
};

/// A scale, and maybe a zero point, for each `size` weights along `axis`.
struct Blocks {
  std::int64_t scales = 0, zero_points = -1;  ///< Tensors of the same subgraph. -1 is none.
  std::int64_t axis = 0, size = 1;
};

struct TensorDef {
  std::string name;
  int type_code = 0;
  Ints shape;
  Ints signature;  ///< The shape, with -1 for sizes that may change.
  Quantization quantization;
  std::optional<Array> data;
  bool is_variable = false;
  std::optional<Blocks>
      blocks;  ///< Operators see such a constant as the floats that it stands for.

  /// A complex number is carried as the `UInt64` with the same bits, and 4 bits as an `Int8`.
  /// Throws `Unsupported` for strings and the like.
  DType dtype() const;
  bool is_complex() const;

  /// Whether it is the handle of a variable, which has no `dtype`.
  bool is_resource() const;

  /// Whether it has a scale and at most 16 bits.
  bool is_quantized() const;
};

constexpr std::int64_t omitted = -1;

struct OperatorDef {
  std::string type;  ///< Such as "CONV_2D", or the name of a custom operator.
  bool is_custom = false;
  Ints inputs;  ///< Only these may be `omitted`.
  Ints outputs;
  const schema::Operator* table = nullptr;  ///< For `options_of`.
  std::string_view custom_options;
  Ints intermediates;  ///< Tensors that hold only the scales of an integer LSTM's inner values.
};

struct Subgraph {
  std::vector<TensorDef> tensors;
  Ints inputs, outputs;
  std::vector<OperatorDef> operators;
  std::vector<std::string> output_names;
};

/// The first is the model itself: the main graph, or that of the signature if one is named. They
/// point into the source, which must have an owner.
std::vector<Subgraph> parse_model(const ModelSource& source, const std::string& signature);

/// A sparse tensor with its zeros filled in. `dense` holds zeros, and has the shape.
void densify(const schema::Sparsity& sparsity, std::string_view values, Array& dense);

}  // namespace tw::tflite
