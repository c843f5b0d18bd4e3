// One use of a TFLite operator, as its converter sees it.
#pragma once

#include <functional>

#include "import/tflite/model.h"
#include "import/tflite/variables.h"
#include "ops/terms.h"

namespace tw::tflite {

/// The kinds of options, by their tags in the schema.
// clang-format off
enum class Options : std::uint8_t {
  Conv2D = 1, DepthwiseConv2D = 2, Pool2D = 5, Svdf = 6, Rnn = 7, FullyConnected = 8, Softmax = 9,
  Concatenation = 10, Add = 11, L2Norm = 12, LocalResponseNormalization = 13, Lstm = 14,
  ResizeBilinear = 15, Reshape = 17, SpaceToDepth = 19, Mul = 21, Gather = 23, Reducer = 27,
  Sub = 28, Div = 29, Squeeze = 30, SequenceRnn = 31, StridedSlice = 32, Split = 35,
  TransposeConv = 49, FakeQuant = 58, Pack = 59, OneHot = 61, Unpack = 64, BidirectionalLstm = 69,
  BidirectionalRnn = 70, SequenceLstm = 71, ResizeNearest = 74, LeakyRelu = 75, MirrorPad = 77,
  ReverseSequence = 87, If = 92, While = 93, DepthToSpace = 94, BatchMatMul = 101, Cumsum = 102,
  CallOnce = 103, Conv3D = 106, VarHandle = 111, Gelu = 116,
};
// clang-format on

/// What an operator applies to its result.
enum class Activation : std::uint8_t { None, Relu, ReluMinus1To1, Relu6, Tanh };

Activation activation_at(const Table& options, int field);
Term activate(const Term& x, Activation activation);

class Call {
 public:
  Call(Composer& composer, Variables& variables, const Subgraph& graph, const OperatorDef& op,
       Terms inputs)
      : composer(composer),
        variables(variables),
        op(op),
        graph_(graph),
        inputs_(std::move(inputs)) {}

  Composer& composer;
  Variables& variables;
  const OperatorDef& op;
  std::function<Terms(std::int64_t index, const Terms& inputs)> run_subgraph;

  const Terms& inputs() const { return inputs_; }
  bool has_input(int position) const;
  const Term& input(int position) const;
  const TensorDef& input_tensor(int position) const;
  const TensorDef& output_tensor(int position = 0) const;
  const TensorDef& intermediate_tensor(int position) const;

  /// An input that a recurrent operator keeps its state in, as a matrix. As in LiteRT, a variable
  /// tensor starts again when the batch changes.
  Term state(int position, const Expr& batch, const Expr& width) const;

  /// Leaves the next state in that input, if it is a variable tensor.
  void keep(int position, const Term& state) const;

  /// The numbers that an input stands for, if it is quantized, or else the input.
  Term real(int position) const;

  /// The first output that stands for these numbers.
  Term from_real(const Term& x) const;

  /// An input of integers as sizes, which may be symbolic.
  Exprs sizes(int position) const;
  Exprs sizes(int position, std::int64_t count) const;

  /// An input of integers that must be known when compiling.
  Ints integers(int position, std::string_view what) const;
  std::int64_t integer(int position, std::string_view what) const;

  /// The options, which have `count` fields in the newest schema that the converter knows.
  Table options(Options kind, int count) const;

 private:
  const Subgraph& graph_;
  Terms inputs_;
};

}  // namespace tw::tflite
