// One use of a TFLite operator, as its converter sees it.
#pragma once

#include <functional>

#include "import/tflite/model.h"
#include "import/tflite/variables.h"
#include "ops/terms.h"

namespace tw::tflite {

/// What an operator applies to its result.
enum class Activation : std::uint8_t { None, Relu, ReluMinus1To1, Relu6, Tanh };

Activation to_activation(int code);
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

 private:
  const Subgraph& graph_;
  Terms inputs_;
};

}  // namespace tw::tflite
