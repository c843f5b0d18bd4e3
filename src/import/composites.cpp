#include "import/composites.h"

#include <cmath>
#include <numbers>

#include "ir/simplify.h"
#include "ops/ops.h"

namespace tw {

Term gelu(const Term& x, bool approximate) {
  const Term step = approximate ? tanh((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi))
                                : elementwise("erf", {x * (1 / std::numbers::sqrt2)});
  return x * 0.5 * (step + 1);
}

Term shaped(const Term& x, const Shape& shape, const std::string& role) {
  ranked(x, static_cast<int>(shape.size()), role);
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.composer().require(x.size(axis) == shape[axis],
                         "axis {} of " + role + " has the size {} but needs {}",
                         {axis, x.size(axis), shape[axis]});
  }
  return reshape(x, shape);
}

Term repeat(const Term& x, int axis, const Expr& count) {
  const Term once = unsqueeze(x, axis);
  return reshape(expand(once, replaced(once.shape(), axis, count)),
                 replaced(x.shape(), axis, x.size(axis) * count));
}

Terms cut(const Term& x, std::int64_t axis, const Exprs& sizes) {
  Terms parts;
  Expr start = 0;
  for (const Expr& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start = simplify(start + size);
  }
  x.composer().require(start == x.size(axis), "the parts add up to {} but the axis has the size {}",
                       {start, x.size(axis)});
  return parts;
}

Term reverse_starts(const Term& x, const Term& lengths, std::int64_t time_axis,
                    std::int64_t batch_axis) {
  const Term ends = along_axis(lengths, batch_axis, x.rank());
  const Term steps = along_axis(iota(x.composer(), x.size(time_axis)), time_axis, x.rank());
  const Term sources = where(steps < ends, ends - 1 - steps, steps);
  return gather_elements(x, expand(sources, x.shape()), time_axis);
}

Term true_positions(const Term& mask) {
  Composer& composer = mask.composer();
  const Terms found = composer.apply(find_op("true_positions"), {flatten(mask)});
  return slice(found[0], 0, 0, composer.read_count(found[1]));
}

}  // namespace tw
