#include "ops/terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "ops/halves.h"
#include "support/check.h"

namespace tw {
namespace {

Term make(std::string_view op, const Terms& inputs, Attrs attrs = {}) {
  return inputs[0].composer().apply(op, inputs, std::move(attrs));
}

Shape padded_shape(const Shape& shape, std::size_t rank) {
  return joined(Shape(rank - std::min(rank, shape.size()), 1), shape);
}

}  // namespace

Term elementwise(std::string_view op, const std::vector<Operand>& operands, Attrs attrs) {
  Term model;
  Shape shape;
  for (const Operand& operand : operands) {
    if (!operand.term.defined()) continue;
    model = operand.term;
    shape = broadcast_shape(model.composer(), shape, model.shape());
  }
  ensure(model.defined(), "an elementwise operator has no tensor to work on");
  Terms inputs;
  for (const auto& [term, number] : operands) {
    if (!term.defined()) {
      inputs.push_back(model.composer().scalar(model.dtype(), number));
    } else {
      inputs.push_back(term.rank() == 0 ? term : align(term, shape));
    }
  }
  return make(op, inputs, std::move(attrs));
}

Term where(const Term& condition, const Operand& if_true, const Operand& if_false) {
  return elementwise("where", {condition, if_true, if_false});
}

Term cast(DType type, const Term& x) {
  if (x.dtype() == type) return x;
  if (!is_half(type)) return make("cast", {x}, {{"dtype", type}});
  return x.composer().apply(implied_cast(), {cast(DType::Float32, x)}, {{"dtype", type}})[0];
}

Term full(Composer& composer, DType type, const Shape& shape, const Expr& element) {
  return expand(composer.scalar(type, element), shape);
}

Term iota(Composer& composer, const Expr& count, DType type) {
  return cast(type, composer.apply("iota", {}, {{"shape", Exprs{count}}}));
}

Term reshape(const Term& x, const Shape& shape) {
  return same(x.shape(), simplify(shape)) ? x : make("reshape", {x}, {{"shape", shape}});
}

Term flatten(const Term& x) { return reshape(x, {product(x.shape())}); }

Term unsqueeze(const Term& x, std::int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + resolve_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Term squeeze(const Term& x, std::int64_t axis) {
  Shape shape = x.shape();
  x.composer().require(x.size(axis) == 1, "cannot remove an axis of size {}", {x.size(axis)});
  shape.erase(shape.begin() + resolve_axis(axis, x.rank()));
  return reshape(x, shape);
}

Term with_rank(const Term& x, int rank) {
  if (x.rank() > rank) {
    throw InvalidModel(
        fmt::format("the shape {} has more than {} axes", to_string(x.shape()), rank));
  }
  return reshape(x, padded_shape(x.shape(), rank));
}

Term along_axis(const Term& x, std::int64_t axis, int rank) {
  const Expr count = simplify(product(x.shape()));
  if (is_constant(count, 1)) return reshape(x, {});
  return reshape(x, replaced(Shape(rank, 1), resolve_axis(axis, rank), count));
}

Term transpose(const Term& x, const Ints& perm) {
  return perm == axis_range(0, x.rank()) ? x : make("transpose", {x}, {{"perm", perm}});
}

Term move_axis(const Term& x, std::int64_t from, std::int64_t to) {
  Ints perm = axis_range(0, x.rank());
  const int moved = resolve_axis(from, x.rank());
  perm.erase(perm.begin() + moved);
  perm.insert(perm.begin() + resolve_axis(to, x.rank()), moved);
  return transpose(x, perm);
}

Shape broadcast_shape(Composer& composer, const Shape& a, const Shape& b) {
  Shape shape = padded_shape(a, b.size());
  const Shape other = padded_shape(b, a.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t x = as_integer(shape[axis]).value_or(1);
    const std::int64_t y = as_integer(other[axis]).value_or(1);
    if (x != y && x != 1 && y != 1) {
      throw InvalidModel(
          fmt::format("the shapes {} and {} cannot be broadcast", to_string(a), to_string(b)));
    }
    shape[axis] = composer.broadcast_size(shape[axis], other[axis]);
  }
  return shape;
}

Term expand(const Term& x, const Shape& shape) {
  const Term source = x.rank() == 0 ? x : with_rank(x, static_cast<int>(shape.size()));
  if (same(source.shape(), simplify(shape))) return source;
  return make("expand", {source}, {{"shape", shape}});
}

Term align(const Term& x, const Shape& shape) {
  const Term source = with_rank(x, static_cast<int>(shape.size()));
  Shape target = source.shape();
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    Expr& size = target[axis];
    if (is_constant(size, 1) || same(size, shape[axis])) continue;
    if (as_integer(shape[axis]) || x.composer().may_be_one(size)) {
      size = shape[axis];
    } else {
      x.composer().require(size == shape[axis], "the sizes {} and {} do not match",
                           {shape[axis], size});
    }
  }
  return expand(source, target);
}

Term slice(const Term& x, std::int64_t axis, const Expr& start, const Expr& count,
           std::int64_t step) {
  const int at = resolve_axis(axis, x.rank());
  if (step == 1 && is_constant(simplify(start), 0) && same(simplify(count), x.size(at))) return x;
  Ints steps(x.rank(), 1);
  steps[at] = step;
  return make("slice", {x},
              {{"starts", replaced(Exprs(x.rank(), 0), at, start)},
               {"shape", replaced(x.shape(), at, count)},
               {"steps", steps}});
}

Term take(const Term& x, std::int64_t axis, const Expr& index) {
  return squeeze(slice(x, axis, index, 1), axis);
}

Term flip(const Term& x, std::int64_t axis) {
  return is_constant(x.size(axis), 1) ? x : slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}

Term concat(const Terms& parts, std::int64_t axis) {
  const int at = resolve_axis(axis, parts.at(0).rank());
  // Each offset is a sum over the parts before it, so many open sizes are joined group by group.
  constexpr std::size_t group_size = 16;
  ExprMap<bool> sizes;
  for (const Term& each : parts) {
    if (at < each.rank() && !as_integer(each.size(at))) sizes.emplace(each.size(at), true);
  }
  if (sizes.size() <= group_size)
    return parts.size() == 1 ? parts[0] : make("concat", parts, {{"axis", at}});
  Terms groups;
  for (std::size_t first = 0; first < parts.size(); first += group_size) {
    const auto group = std::span(parts).subspan(first, std::min(group_size, parts.size() - first));
    groups.push_back(concat({group.begin(), group.end()}, at));
  }
  return concat(groups, at);
}

Term pad(const Term& x, std::int64_t axis, const Expr& before, const Expr& after,
         const Expr& value) {
  const int at = resolve_axis(axis, x.rank());
  if (is_constant(simplify(before), 0) && is_constant(simplify(after), 0)) return x;
  return make("pad", {x, x.composer().scalar(x.dtype(), value)},
              {{"before", replaced(Exprs(x.rank(), 0), at, before)},
               {"after", replaced(Exprs(x.rank(), 0), at, after)}});
}

Term gather(const Term& x, const Term& indices, std::int64_t axis) {
  return make("gather", {x, indices}, {{"axis", resolve_axis(axis, x.rank())}});
}

Term gather_elements(const Term& x, const Term& indices, std::int64_t axis) {
  return make("gather_elements", {x, indices}, {{"axis", resolve_axis(axis, x.rank())}});
}

Term reduce(const std::string& kind, const Term& x, const Ints& axes) {
  Ints resolved;
  for (const std::int64_t axis : axes) {
    if (!is_constant(x.size(axis), 1)) resolved.push_back(resolve_axis(axis, x.rank()));
  }
  if (resolved.empty()) return x;
  std::ranges::sort(resolved);
  resolved.erase(std::unique(resolved.begin(), resolved.end()), resolved.end());
  if (x.dtype() == DType::Bool) return cast(DType::Bool, reduce(kind, cast(DType::UInt8, x), axes));
  return make("reduce", {x}, {{"kind", kind}, {"axes", resolved}});
}

Term softmax(const Term& x, std::int64_t axis) {
  return make("softmax", {x}, {{"axis", resolve_axis(axis, x.rank())}});
}

Term log_softmax(const Term& x, std::int64_t axis) {
  const Term shifted = x - reduce("max", x, {axis});
  return shifted - log(reduce("sum", exp(shifted), {axis}));
}

Term matmul(const Term& a, const Term& b) { return matrix_product("matmul", a, b, {}); }

Term with_matrices(const Term& a, const Term& b,
                   const std::function<Term(const Term&, const Term&)>& formula) {
  if (a.rank() == 0 || b.rank() == 0) throw InvalidModel("a scalar is not a matrix");
  if (b.rank() == 1) return squeeze(with_matrices(a, unsqueeze(b, 1), formula), -1);
  if (a.rank() == 1) return squeeze(formula(unsqueeze(a, 0), b), -2);
  return formula(a, b);
}

Term matrix_product(std::string_view op, const Term& a, const Term& b, const Terms& others) {
  return with_matrices(a, b, [&](const Term& left, const Term& right) {
    Terms inputs{left, right};
    if (right.rank() > 2) {
      const Shape batch = broadcast_shape(a.composer(), part(left.shape(), 0, left.rank() - 2),
                                          part(right.shape(), 0, right.rank() - 2));
      for (Term& x : inputs) x = align(x, joined(batch, part(x.shape(), x.rank() - 2)));
    }
    inputs.insert(inputs.end(), others.begin(), others.end());
    return make(op, inputs);
  });
}

Ints axis_range(int first, int end) {
  Ints axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Term ranked(const Term& x, int rank, std::string_view role) {
  if (x.rank() == rank) return x;
  throw InvalidModel(
      fmt::format("{} must have rank {}, not the shape {}", role, rank, to_string(x.shape())));
}

}  // namespace tw
