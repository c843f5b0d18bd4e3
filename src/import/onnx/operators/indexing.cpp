// Gathers and scatters.
#include "import/composites.h"
#include "import/onnx/operators.h"

namespace tw::onnx {
namespace {

Terms gather_along(Call& call) {
  const Term x = call.input(0);
  const Term indices = call.input(1);
  const std::int64_t axis = call.integer("axis", 0);
  if (indices.rank() != 0 || !indices.value().constant || !is_integer(indices.dtype())) {
    return {gather(x, indices, axis)};
  }
  // One constant index is a view, which fuses with more than a gather does.
  const Expr index = call.read_one(indices);
  const Expr& size = x.size(axis);
  call.composer.require((index >= -size) & (index < size),
                        "the index {} is out of range for an axis of size {}", {index, size});
  return {take(x, axis, select(index < 0, index + size, index))};
}

std::string reduction_of(Call& call) {
  const std::string kind = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  return kind == "add" ? "sum" : kind == "mul" ? "prod" : kind;
}

Terms scatter_elements(Call& call) {
  const int axis = resolve_axis(call.integer("axis", 0), call.input(0).rank());
  return {call.composer.apply("scatter_elements", call.inputs(),
                              {{"axis", axis}, {"reduction", reduction_of(call)}})};
}

void fix_coordinate_count(Call& call) {
  call.input(0);
  call.composer.fixed("the last size of the indices", call.input(1).size(-1));
}

Terms gather_nd(Call& call) {
  fix_coordinate_count(call);
  return {call.composer.apply("gather_nd", call.inputs(),
                              {{"batch_axes", call.integer("batch_dims", 0)}})};
}

Terms scatter_nd(Call& call) {
  fix_coordinate_count(call);
  return {call.composer.apply("scatter_nd", call.inputs(), {{"reduction", reduction_of(call)}})};
}

Terms tensor_scatter(Call& call) {
  const Term cache = call.input(0);
  const Term update = ranked(call.input(1), cache.rank(), "the update");
  const int axis = resolve_axis(call.integer("axis", -2), cache.rank());
  Term places = along_axis(iota(call.composer, update.size(axis)), axis, cache.rank());
  if (const Term starts = call.optional_input(2); starts.defined()) {
    places = places + along_axis(starts, 0, cache.rank());
  }
  if (call.choice("mode", {"linear", "circular"}) == "circular") places = places % cache.size(axis);
  return {call.composer.apply("scatter_elements", {cache, expand(places, update.shape()), update},
                              {{"axis", axis}})};
}

Terms one_hot(Call& call) {
  const Term indices = cast(DType::Int64, call.input(0));
  const Expr depth = call.read_one(cast(DType::Int64, call.input(1)));
  const Term values = reshape(call.input(2), {2});
  const std::int64_t axis = call.integer("axis", -1);
  const Term hot = unsqueeze(where(indices < 0, indices + depth, indices), axis);
  const Term matches = equal(along_axis(iota(call.composer, depth), axis, hot.rank()), hot);
  return {where(matches, take(values, 0, 1), take(values, 0, 0))};
}

Terms reverse_sequence(Call& call) {
  const Term x = call.input(0);
  const std::int64_t time = call.integer("time_axis", 0);
  return {reverse_starts(x, call.input(1), time, call.integer("batch_axis", 1))};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather_along},
      {"GatherElements",
       [](Call& call) {
         return Terms{gather_elements(call.input(0), call.input(1), call.integer("axis", 0))};
       }},
      {"GatherND", gather_nd},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace tw::onnx
