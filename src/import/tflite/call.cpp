#include "import/tflite/call.h"

#include <fmt/format.h>

#include "import/tflite/quantized.h"
#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// Models compute sizes in 32 bits. The same formula in 64 bits can be compared with other sizes.
Expr without_narrowing(const Expr& formula) {
  return simplify(transform(formula, [](const Expr& node) {
    if (node.dtype() != DType::Int32) return node;
    return cast(DType::Int64, node->kind == Kind::Cast ? node->args[0] : node);
  }));
}

bool has_rows_of(const Term& x, const Expr& width) {
  return x.rank() == 2 && same(x.size(1), simplify(width));
}

}  // namespace

Activation to_activation(int code) {
  if (code > static_cast<int>(Activation::Tanh)) {
    throw Unsupported(fmt::format("the fused activation {} is not supported", code));
  }
  return static_cast<Activation>(code);
}

Term activate(const Term& x, Activation activation) {
  switch (activation) {
    case Activation::Relu: return relu(x);
    case Activation::ReluMinus1To1: return clip(x, -1, 1);
    case Activation::Relu6: return clip(x, 0, 6);
    case Activation::Tanh: return tanh(x);
    default: return x;
  }
}

bool Call::has_input(int position) const {
  return position >= 0 && position < std::ssize(inputs_) && inputs_[position].defined();
}

const Term& Call::input(int position) const {
  if (!has_input(position)) throw InvalidModel(fmt::format("input {} is missing", position));
  return inputs_[position];
}

const TensorDef& Call::input_tensor(int position) const {
  input(position);
  return graph_.tensors[op.inputs[position]];
}

const TensorDef& Call::output_tensor(int position) const {
  if (position >= std::ssize(op.outputs)) {
    throw InvalidModel(fmt::format("output {} is missing", position));
  }
  return graph_.tensors[op.outputs[position]];
}

const TensorDef& Call::intermediate_tensor(int position) const {
  if (position >= std::ssize(op.intermediates)) {
    throw InvalidModel(fmt::format("intermediate {} is missing", position));
  }
  return graph_.tensors[op.intermediates[position]];
}

Term Call::state(int position, const Expr& batch, const Expr& width) const {
  const Term& kept = input(position);
  const TensorDef& tensor = input_tensor(position);
  if (!tensor.is_variable || !has_rows_of(kept, width) || same(kept.size(0), batch)) {
    return reshape(kept, {batch, width});
  }
  const Term rows = slice(pad(kept, 0, 0, batch), 0, 0, batch);
  return where(composer.scalar(DType::Bool, kept.size(0) == batch), rows, initial_level(tensor));
}

void Call::keep(int position, const Term& state) const {
  const Term& kept = input(position);
  if (!input_tensor(position).is_variable) return;
  variables.write(variables.of_tensor(input_tensor(position)),
                  has_rows_of(kept, state.size(-1)) ? state : reshape(state, kept.shape()));
}

Term Call::real(int position) const {
  const TensorDef& tensor = input_tensor(position);
  return tensor.is_quantized() ? dequantize(input(position), tensor.quantization) : input(position);
}

Term Call::from_real(const Term& x) const {
  return output_tensor().is_quantized() && is_float(x.dtype()) ? quantize(x, output_tensor()) : x;
}

Exprs Call::sizes(int position) const {
  Exprs list = composer.read(input(position));
  for (Expr& size : list) size = without_narrowing(size);
  return list;
}

Exprs Call::sizes(int position, std::int64_t count) const {
  Exprs list = sizes(position);
  if (std::ssize(list) != count) {
    throw InvalidModel(
        fmt::format("input {} has {} entries but needs {}", position, list.size(), count));
  }
  return list;
}

Ints Call::integers(int position, std::string_view what) const {
  Ints list;
  for (const Expr& size : sizes(position)) list.push_back(composer.fixed(what, size));
  return list;
}

std::int64_t Call::integer(int position, std::string_view what) const {
  return composer.fixed(what, sizes(position, 1)[0]);
}

}  // namespace tw::tflite
