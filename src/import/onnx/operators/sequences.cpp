#include "import/onnx/operators/sequences.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "import/composites.h"
#include "ir/simplify.h"

namespace tw::onnx {
namespace {

const Sequence& items_of(const Datum& datum) {
  if (!datum.items || datum.wraps_tensor) throw InvalidModel("expected a sequence, not a tensor");
  return *datum.items;
}

/// A position that may count from the end, and may lie `beyond` the last item.
Expr position_in(Call& call, const Sequence& sequence, const Term& given, int beyond) {
  const Expr count = length(sequence);
  const Expr index = given.defined() ? call.read_one(given) : count - 1 + beyond;
  call.composer.require((index >= -count) & (index < count + beyond),
                        "the position {} is outside a sequence of {} items", {index, count});
  if (sequence.empty() && beyond == 0) throw InvalidModel("the sequence is empty");
  const bool is_from_start = !given.defined() || call.composer.proves(index >= 0);
  const Expr position = simplify(is_from_start ? index : select(index < 0, index + count, index));
  call.composer.assume((position >= 0) & (position < count + beyond));
  return position;
}

Data construct(const DataCall& node) {
  Sequence sequence;
  for (const Term& item : as_tensors(node.inputs)) {
    if (!item.defined()) throw InvalidModel("an item is missing");
    sequence.push_back(single(item));
  }
  return {Datum(sequence)};
}

Data empty(const DataCall& node) {
  node.call.ignore("dtype");
  return {Datum(Sequence())};
}

Data count_items(const DataCall& node) {
  return {node.call.composer.scalar(DType::Int64, length(items_of(node.input(0))))};
}

Data at(const DataCall& node) {
  const Sequence& sequence = items_of(node.input(0));
  return {item_at(sequence, position_in(node.call, sequence, node.call.input(1), 0))};
}

Data insert(const DataCall& node) {
  const Sequence& sequence = items_of(node.input(0));
  auto [front, back] =
      cut(sequence, position_in(node.call, sequence, node.call.optional_input(2), 1), 0);
  front.push_back(single(node.call.input(1)));
  front.insert(front.end(), back.begin(), back.end());
  return {Datum(front)};
}

Data erase(const DataCall& node) {
  const Sequence& sequence = items_of(node.input(0));
  auto [front, back] =
      cut(sequence, position_in(node.call, sequence, node.call.optional_input(1), 0), 1);
  front.insert(front.end(), back.begin(), back.end());
  return {Datum(front)};
}

Data concatenate(const DataCall& node) {
  Sequence sequence = items_of(node.input(0));
  node.call.composer.require(length(sequence) > 0, "the sequence is empty");
  std::erase_if(sequence, [](const PieceRef& piece) { return is_constant(piece->count, 0); });
  return {join_items(sequence, node.call.integer("axis"), node.call.flag("new_axis"))};
}

PieceRef equal_parts(const Term& x, int axis, const Expr& first, const Expr& count,
                     const Expr& each) {
  Shape shape = replaced(x.shape(), axis, each);
  shape.insert(shape.begin() + axis, count);
  return stacked(move_axis(reshape(slice(x, axis, first, count * each), shape), axis, 0));
}

void require_total(const Term& x, int axis, const Expr& total) {
  x.composer().require(total == x.size(axis), "the parts add up to {} but the axis has the size {}",
                       {total, x.size(axis)});
}

/// Parts of one size, and a shorter one for what is left.
Sequence split_evenly(const Term& x, int axis, const Expr& size) {
  x.composer().require(size > 0, "the parts cannot have the size {}", {size});
  const Expr whole = simplify(x.size(axis) / size);
  const Expr rest = simplify(x.size(axis) % size);
  Sequence sequence{equal_parts(x, axis, 0, whole, size)};
  if (!is_constant(rest, 0))
    sequence.push_back(equal_parts(x, axis, whole * size, min(rest, 1), rest));
  return sequence;
}

/// Each part has a size of its own, and the run decides how many there are.
Datum split_in_loop(const Term& x, int axis, const Term& sizes) {
  Composer& composer = x.composer();
  const auto step = [&](const Expr& iteration, const Data& state) {
    const Expr first = composer.read(state[1].tensor)[0];
    const Expr size = composer.read(take(sizes, 0, iteration))[0];
    Sequence sequence = items_of(state[0]);
    sequence.push_back(single(slice(x, axis, first, size)));
    return DataIteration{{Datum(sequence), composer.scalar(DType::Int64, first + size)}};
  };
  const Data results = loop_over(composer, sizes.size(0),
                                 {Datum(Sequence()), composer.scalar(DType::Int64, 0)}, step);
  require_total(x, axis, composer.read(results[1].tensor)[0]);
  return results[0];
}

Data split(const DataCall& node) {
  constexpr std::int64_t max_listed_parts = 64;
  Call& call = node.call;
  const Term x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", 0), x.rank());
  const bool keeps_axis = call.flag("keepdims", true);
  const Term sizes = call.optional_input(1);
  if (!sizes.defined() || sizes.rank() == 0) {
    const Expr size = sizes.defined() ? call.read_one(sizes) : Expr(1);
    // The specification keeps the axis if a size is given, but PyTorch's `unbind` gives a 1 and
    // relies on ONNX Runtime to drop it.
    if (!keeps_axis && is_constant(size, 1))
      return {Datum(Sequence{stacked(move_axis(x, axis, 0))})};
    return {Datum(split_evenly(x, axis, size))};
  }
  const auto count = as_integer(ranked(sizes, 1, "the sizes of the parts").size(0));
  if (const std::optional<Array>& filler = node.input(1).filler; filler && !count) {
    const Expr each = call.read_one(call.composer.constant(*filler));
    require_total(x, axis, sizes.size(0) * each);
    return {Datum(Sequence{equal_parts(x, axis, 0, sizes.size(0), each)})};
  }
  if (!count || *count > max_listed_parts) return {split_in_loop(x, axis, sizes)};
  Sequence sequence;
  for (const Term& item : tw::cut(x, axis, call.composer.read(sizes)))
    sequence.push_back(single(item));
  return {Datum(sequence)};
}

Data map_items(const DataCall& node) {
  Composer& composer = node.call.composer;
  const GraphProto& body = node.call.graph("body");
  const Sequence& first = items_of(node.input(0));
  const Expr count = length(first);
  for (const Datum& input : node.inputs) {
    if (!input.items) continue;
    composer.require(length(*input.items) == count, "the sequences have {} and {} items",
                     {count, length(*input.items)});
  }
  const auto step = [&](const Expr& position, Data lists) {
    Data arguments = node.inputs;
    for (Datum& argument : arguments) {
      if (argument.items) argument = item_at(*argument.items, position);
    }
    const Terms results = as_tensors(node.run_subgraph(body, arguments));
    for (std::size_t i = 0; i < lists.size(); ++i) lists[i].items->push_back(single(results[i]));
    return DataIteration{lists};
  };
  Data lists(body.outputs.size(), Datum(Sequence()));
  const auto is_empty = [](const Datum& input) { return input.items && input.items->empty(); };
  if (std::ranges::any_of(node.inputs, is_empty)) return lists;
  // Items that the graph lists one by one keep their own shapes.
  if (as_integer(count) != std::ssize(first)) return loop_over(composer, count, lists, step);
  for (std::int64_t i = 0; i < std::ssize(first); ++i)
    lists = step(integer(DType::Int64, i), lists).carried;
  return lists;
}

Data make_optional(const DataCall& node) {
  node.call.ignore("type");
  if (!node.inputs.empty() && node.inputs[0].defined()) return {node.inputs[0]};
  Datum nothing{Sequence()};
  nothing.is_present = false;
  return {nothing};
}

Data has_element(const DataCall& node) {
  const bool is_given = !node.inputs.empty() && node.inputs[0].defined();
  return {node.call.composer.scalar(DType::Bool, is_given ? node.inputs[0].is_present : false)};
}

Data get_element(const DataCall& node) {
  Datum value = node.input(0);
  node.call.composer.require(std::exchange(value.is_present, true), "the optional is empty");
  if (!value.wraps_tensor) return {value};
  return {item_at(*value.items, position_in(node.call, *value.items, {}, 0))};
}

}  // namespace

const Datum& DataCall::input(std::size_t position) const {
  if (position < inputs.size() && inputs[position].defined()) return inputs[position];
  throw InvalidModel(fmt::format("input {} is missing", position));
}

std::span<const DataOperator> data_operators() {
  static constexpr auto operators = std::to_array<DataOperator>({
      {"ConcatFromSequence", concatenate},
      {"Identity", [](const DataCall& node) { return Data{node.input(0)}; }},
      {"Loop", convert_loop, "A carried value keeps its rank."},
      {"Optional", make_optional},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", at, "Items of one rank, unless the position is a constant."},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase, "Items of one rank, unless the position is a constant."},
      {"SequenceInsert", insert, "Items of one rank, unless the position is a constant."},
      {"SequenceLength", count_items},
      {"SequenceMap", map_items},
      {"SplitToSequence", split},
  });
  return operators;
}

}  // namespace tw::onnx
