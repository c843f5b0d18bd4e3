// Matrix products, Einsum and determinants.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "import/onnx/operators.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

Terms gemm(Call& call) {
  const Term a = call.matrix(0, "transA");
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  // Scaled integers are truncated once, after they have been added.
  const bool is_exact = is_float(a.dtype()) || (alpha == 1 && (beta == 1 || beta == 0));
  const auto scaled = [&](const Term& x, double factor) {
    const Term term = is_exact ? x : cast(DType::Float64, x);
    return factor == 1 ? term : term * factor;
  };
  const Term y = scaled(matmul(a, call.matrix(1, "transB")), alpha);
  const Term c = call.optional_input(2);
  return {cast(a.dtype(), c.defined() && beta != 0 ? y + align(scaled(c, beta), y.shape()) : y)};
}

/// An operand of Einsum, with one label for each axis. Those of an ellipsis are not letters.
struct Labelled {
  Term term;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }

  Shape sizes(std::string_view wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(term.size(axis(label)));
    return shape;
  }

  Term arranged(std::string_view order) const {
    Ints perm;
    for (const char label : order) perm.push_back(axis(label));
    return transpose(term, perm);
  }
};

/// Replaces an ellipsis by `count` labels, which match those of other operands from the right.
std::string spell_out(std::string labels, int count) {
  std::string dots;
  for (int i = count; i > 0; --i) dots += static_cast<char>(i);
  const std::size_t at = labels.find("...");
  const auto letters =
      std::ranges::count_if(labels, [](unsigned char c) { return std::isalpha(c); });
  if (letters + (at == std::string::npos ? 0 : 3) != std::ssize(labels)) {
    throw InvalidModel(fmt::format("{} is not a list of subscripts", quote(labels)));
  }
  return at == std::string::npos ? labels : labels.replace(at, 3, dots);
}

/// Takes the diagonal wherever a label is repeated.
Labelled without_repeats(Labelled x) {
  for (int last = x.term.rank() - 1; last > 0; --last) {
    const int first = x.axis(x.labels[last]);
    if (first == last) continue;
    Composer& composer = x.term.composer();
    const Expr size = x.term.size(first);
    composer.require(size == x.term.size(last), "a repeated subscript has the sizes {} and {}",
                     {size, x.term.size(last)});
    const Term index = expand(along_axis(iota(composer, size), first, x.term.rank()),
                              replaced(x.term.shape(), last, 1));
    x.term = squeeze(gather_elements(x.term, index, last), last);
    x.labels.erase(last, 1);
  }
  return x;
}

Labelled sum_except(Labelled x, std::string_view kept) {
  for (int axis = x.term.rank() - 1; axis >= 0; --axis) {
    if (kept.find(x.labels[axis]) != std::string_view::npos) continue;
    x.term = squeeze(reduce("sum", x.term, {axis}), axis);
    x.labels.erase(axis, 1);
  }
  return x;
}

/// One batched matrix product that sums over the shared labels that are not `kept`.
Labelled contract(const Labelled& a, const Labelled& b, std::string_view kept) {
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char label : a.labels) {
    (!b.has(label) ? rows : kept.find(label) != std::string_view::npos ? batch : depth) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const Shape inner = broadcast_shape(a.term.composer(), a.sizes(depth), b.sizes(depth));
  const Term left = expand(a.arranged(batch + rows + depth), joined(a.sizes(batch + rows), inner));
  const Term right = expand(b.arranged(batch + depth + columns),
                            joined(joined(b.sizes(batch), inner), b.sizes(columns)));
  const Term y =
      matmul(reshape(left, joined(a.sizes(batch), {product(a.sizes(rows)), product(inner)})),
             reshape(right, joined(b.sizes(batch), {product(inner), product(b.sizes(columns))})));
  const Shape shape =
      joined(joined(part(y.shape(), 0, std::ssize(batch)), a.sizes(rows)), b.sizes(columns));
  return {reshape(y, shape), batch + rows + columns};
}

/// Without an arrow, the result has the ellipsis and then each letter that appears once, in order.
std::string implicit_result(std::string_view left) {
  std::string result = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(left, letter) == 1) result += letter;
  }
  return result;
}

Terms einsum(Call& call) {
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  const Terms inputs = call.inputs();
  if (std::ranges::count(left, ',') + 1 != std::ssize(inputs)) {
    throw InvalidModel(
        fmt::format("the equation {} does not take {} inputs", quote(equation), inputs.size()));
  }
  std::vector<Labelled> operands;
  int ellipsis = 0;
  std::size_t start = 0;
  for (const Term& input : inputs) {
    const std::string written = left.substr(start, left.find(',', start) - start);
    start += written.size() + 1;
    const int spare = input.rank() - static_cast<int>(spell_out(written, 0).size());
    const std::string labels = spell_out(written, spare);
    operands.push_back(without_repeats(
        {ranked(input, static_cast<int>(labels.size()), "the input for " + quote(written)),
         labels}));
    ellipsis = std::max(ellipsis, spare);
  }
  const std::string result = spell_out(
      arrow == std::string::npos ? implicit_result(left) : equation.substr(arrow + 2), ellipsis);

  Labelled total = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (std::size_t later = i + 1; later < operands.size(); ++later)
      needed += operands[later].labels;
    const Labelled next = sum_except(operands[i], needed + total.labels);
    total = contract(sum_except(total, needed + next.labels), next, needed);
  }
  total = sum_except(total, result);
  if (!std::ranges::is_permutation(total.labels, result)) {
    throw InvalidModel(
        fmt::format("the result of {} has a subscript that is new or repeated", quote(equation)));
  }
  return {total.arranged(result)};
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Det", widened([](Call& call) {
         return Terms{call.composer.apply("determinant", {call.input(0)})};
       })},
      {"Einsum", widened(einsum), "Operands are multiplied from left to right."},
      {"Gemm", widened(gemm)},
      {"MatMul", widened([](Call& call) { return Terms{matmul(call.input(0), call.input(1))}; })},
  };
}

}  // namespace tw::onnx
