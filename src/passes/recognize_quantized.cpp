// ONNX's QDQ form wraps each float operator in `dequantize` and `quantize`. Here `dequantize` moves
// on past all that integers can do, until a product takes it up or a `quantize` cancels it.
#include <algorithm>
#include <cmath>

#include "graph/structure.h"
#include "ir/simplify.h"
#include "ops/ops.h"
#include "ops/quantized.h"
#include "passes/quantized.h"
#include "passes/rewriter.h"

namespace tw {
namespace {

/// So many products of two differences of bytes always fit in 32 bits.
constexpr std::int64_t max_terms = INT32_MAX / (255 * 255);

/// The operands of a `dequantize` from bytes to `Float32`.
struct Dequantized {
  ValueId levels, scale, zero;
};

class Recognizer {
 public:
  explicit Recognizer(const Graph& graph) : from_product_(graph.value_count()) {}

  std::optional<ValueId> apply(Rewriter& r, const Node& node) {
    r_ = &r;
    const bool is_product = node.is("matmul") || is_convolution(node);
    const auto result = is_product            ? multiply(node)
                        : node.is("quantize") ? requantize(node)
                        : is_average(node)    ? average(node)
                                              : move_first(node);
    from_product_[node.outputs[0]] =
        is_product ? result.has_value()
                   : node.pattern == Pattern::Elementwise &&
                         std::ranges::any_of(node.inputs, [&](auto v) { return from_product_[v]; });
    return result;
  }

 private:
  const Graph& graph() const { return r_->graph; }
  ValueId operand(const Node& node, int position) const { return (*r_)[node.inputs[position]]; }

  template <class T>
  ValueId scalar(DType type, T value) const {
    const Array array(type, {});
    *array.data<T>() = value;
    return r_->graph.add_constant(array);
  }

  std::optional<Dequantized> match(ValueId value, bool per_tensor = true) const {
    const Node* node = made_by(graph(), value, "dequantize");
    if (node == nullptr || graph()[value].dtype != DType::Float32) return std::nullopt;
    const Dequantized found{node->inputs[0], node->inputs[1], node->inputs[2]};
    const Value& levels = graph()[found.levels];
    if (size_of(levels.dtype) != 1 || levels.dtype != graph()[found.zero].dtype ||
        !same(levels.shape, graph()[value].shape) ||
        (per_tensor && graph()[found.scale].rank() + graph()[found.zero].rank() > 0)) {
      return std::nullopt;
    }
    return found;
  }

  /// The new nodes take the place of the `dequantize` that made this value, too.
  void absorb(ValueId value) const { r_->also_stand_for(*graph().producer(value)); }

  /// Weights may have a scale for each channel, and be transposed on their way.
  std::optional<Dequantized> match_weights(ValueId value) const {
    const Node* found = made_by(graph(), value, "transpose");
    if (graph().producer(value) != nullptr) absorb(value);
    if (found == nullptr) return match(value, false);
    const Node transpose = *found;
    auto weights = match_weights(transpose.inputs[0]);
    if (!weights) return std::nullopt;
    for (ValueId* part : {&weights->levels, &weights->scale, &weights->zero})
      *part = r_->transpose_like(transpose, *part);
    return weights;
  }

  ValueId centered(const Dequantized& x, DType type) const {
    return r_->add("subtract", {r_->cast(type, x.levels), r_->cast(type, x.zero)});
  }

  ValueId centered_weights(const Dequantized& weights) const {
    return is_middle_of_bytes(graph()[weights.zero]) ? signed_bytes(*r_, weights.levels)
                                                     : centered(weights, DType::Int16);
  }

  std::optional<ValueId> multiply(const Node& node) const {
    const auto data = match(operand(node, 0));
    const auto weights = data ? match_weights(operand(node, 1)) : std::nullopt;
    if (!data || !weights) return std::nullopt;
    const Shape& kernel = graph()[weights->levels].shape;
    const int rank = r_->old[node.outputs[0]].rank();
    const bool is_matmul = node.is("matmul");
    if (!is_matmul && (std::ssize(node.attrs.text("data_layout")) != rank ||
                       std::ssize(node.attrs.text("kernel_layout")) != rank)) {
      return std::nullopt;
    }
    // Where the result's channels are, in the weights and in the result.
    const std::size_t from =
        is_matmul ? kernel.size() - 1 : node.attrs.text("kernel_layout").find('O');
    const std::size_t to = is_matmul ? rank - 1 : node.attrs.text("data_layout").find('C');
    const Expr terms = is_matmul ? kernel.end()[-2] : product(kernel) / kernel[from];
    if (as_integer(terms).value_or(0) > max_terms) return std::nullopt;
    ValueId scale = weights->scale;
    if (const Shape& shape = graph()[scale].shape; !shape.empty()) {
      if (!is_constant(product(replaced(shape, static_cast<int>(from), 1)), 1)) return std::nullopt;
      scale = r_->reshape(scale, replaced(Shape(rank, 1), static_cast<int>(to), shape[from]));
    }
    absorb(operand(node, 0));
    const std::vector operands{data->levels, centered_weights(*weights), data->zero};
    const ValueId sums =
        can_prove(terms <= max_terms)
            ? add_sums(r_->graph, node, operands, true)
            : add_if(r_->graph, terms <= max_terms, operands, sums_graph(node, operands, true),
                     sums_graph(node, operands, false), node.sources)[0];
    return r_->add("multiply", {sums, r_->add("multiply", {data->scale, scale})});
  }

  /// The product of data, centered weights and the data's zero point, as `Float32`.
  ValueId add_sums(Graph& to, const Node& node, const std::vector<ValueId>& operands,
                   bool in_integers) const {
    const auto add = [&](const std::string& op, std::vector<ValueId> inputs, Attrs given) {
      if (&to == &graph()) return r_->add(op, std::move(inputs), std::move(given));
      return to.add(find_op(op), std::move(inputs), std::move(given), node.sources)[0];
    };
    const auto real = [&](ValueId x) { return add("cast", {x}, {{"dtype", DType::Float32}}); };
    const Attrs attrs = node.is("matmul") ? Attrs() : node.attrs;
    if (in_integers) return real(add("quantized_" + node.op->name, operands, attrs));
    const ValueId data = add("subtract", {real(operands[0]), real(operands[2])}, {});
    return add(node.op->name, {data, real(operands[1])}, attrs);
  }

  /// The same as a branch. Known operands are repeated in it, since they choose its kernel.
  Graph sums_graph(const Node& node, std::vector<ValueId> operands, bool in_integers) const {
    Graph branch;
    for (ValueId& operand : operands) {
      const Value& value = graph()[operand];
      operand = branch.add_input({}, value);
      if (value.constant) operand = branch.add_constant(*value.constant);
    }
    branch.add_output({}, add_sums(branch, node, operands, in_integers));
    return branch;
  }

  /// Every element of the result has the same number of terms.
  static bool is_average(const Node& node) {
    const auto is_unpadded = [&](const char* side) {
      return std::ranges::all_of(node.attrs.exprs(side), [](auto& e) { return is_constant(e, 0); });
    };
    if (node.is("reduce")) return node.attrs.text("kind") == "mean";
    return node.is("pool") && node.attrs.text("kind") == "average" && is_unpadded("pads_before") &&
           is_unpadded("pads_after") && node.attrs.integer("ceil_mode") == 0;
  }

  std::optional<ValueId> average(const Node& node) const {
    const auto x = match(operand(node, 0));
    if (!x) return std::nullopt;
    Shape window;
    if (node.is("pool")) {
      window = to_shape(node.attrs.integers("window"));
    } else {
      for (const auto axis : node.attrs.integers("axes"))
        window.push_back(graph()[x->levels].shape[axis]);
    }
    const std::int64_t count = as_integer(product(window)).value_or(0);
    if (count < 1 || count > INT32_MAX / 255) return std::nullopt;
    Attrs attrs = node.attrs;
    attrs["kind"] = "sum";
    absorb(operand(node, 0));
    const ValueId sums = r_->add(node.op, {centered(*x, DType::Int32)}, attrs)[0];
    const ValueId mean = r_->add("divide", {r_->cast(DType::Float32, sums),
                                            scalar(DType::Float32, static_cast<float>(count))});
    return r_->add("multiply", {mean, x->scale});
  }

  /// Operators that only pick elements can pick the integers.
  std::optional<ValueId> move_first(const Node& node) const {
    if (node.inputs.empty()) return std::nullopt;
    const auto x = match(operand(node, 0));
    if (!x) return std::nullopt;
    std::vector<ValueId> inputs = r_->operands(node);
    inputs[0] = x->levels;
    const auto is_kind = [&](const char* op, const char* attr, const char* kind) {
      return node.is(op) && node.attrs.text(attr) == kind;
    };
    if (node.is("pad") && scalar_value(graph(), inputs[1]) == 0) {
      inputs[1] = x->zero;
    } else if (is_kind("pool", "kind", "max")) {
      if (!(scalar_value(graph(), x->scale) > 0)) return std::nullopt;
    } else if (!node.is("reshape") && !node.is("transpose") && !node.is("slice") &&
               !node.is("gather") &&
               !(is_kind("resize", "mode", "nearest") && node.attrs.exprs("starts").empty())) {
      return std::nullopt;
    }
    absorb(operand(node, 0));
    return r_->add("dequantize", {r_->add(node.op, inputs, node.attrs)[0], x->scale, x->zero});
  }

  /// The integers that `value` came from, if quantizing it would only give them back.
  std::optional<ValueId> original_levels(ValueId value, ValueId scale, ValueId zero) const {
    const auto x = match(value);
    const auto step = scalar_value(graph(), scale);
    const auto origin = scalar_value(graph(), zero);
    if (!x || !step || !origin || !std::isnormal(static_cast<float>(*step * 256)) ||
        scalar_value(graph(), x->scale) != step || scalar_value(graph(), x->zero) != origin ||
        graph()[x->zero].dtype != graph()[zero].dtype) {
      return std::nullopt;
    }
    return x->levels;
  }

  std::optional<ValueId> requantize(const Node& node) const {
    const ValueId x = operand(node, 0);
    const ValueId scale = operand(node, 1);
    const ValueId zero = operand(node, 2);
    if (graph()[scale].rank() + graph()[zero].rank() > 0) return std::nullopt;
    if (const auto levels = original_levels(x, scale, zero)) return levels;
    if (const Node* found = made_by(graph(), x, "concat")) {
      Node concat = *found;
      r_->also_stand_for(concat);
      for (ValueId& part : concat.inputs) {
        const auto levels = original_levels(part, scale, zero);
        part = levels ? *levels : r_->add("quantize", {part, scale, zero});
      }
      return r_->add(concat.op, concat.inputs, concat.attrs)[0];
    }
    // The sums of a product in floats would not be exact either, so a slow division gains nothing.
    const auto inverse = static_cast<float>(1 / scalar_value(graph(), scale).value_or(0));
    if (!from_product_[node.inputs[0]] || graph()[x].dtype != DType::Float32 ||
        !std::isnormal(inverse)) {
      return std::nullopt;
    }
    return r_->add("quantize", {r_->add("multiply", {x, scalar(DType::Float32, inverse)}),
                                scalar(DType::Float32, 1.0F), zero});
  }

  Rewriter* r_ = nullptr;
  std::vector<bool> from_product_;  ///< By old value: whether it is in the epilogue of one.
};

}  // namespace

Graph recognize_quantized(const Graph& graph) {
  Recognizer recognizer(graph);
  return rewrite(graph, [&](Rewriter& r, const Node& node) { return recognizer.apply(r, node); });
}

}  // namespace tw
