#include "driver/weight_store.h"

#include <fmt/format.h>

#include "ir/simplify.h"
#include "schedule/state.h"

namespace tw {

Port WeightStore::constant(const Value& value) {
  const Array& array = value.constant.value();
  const auto [known, is_new] = constants_.try_emplace({array.data(), array.dtype(), array.shape()});
  if (is_new) known->second = program_.add_buffer(value, array);
  return known->second;
}

std::vector<Port> WeightStore::compute(Action action, std::span<const TensorType> results) {
  // Each target schedules it in its own way, to the same end.
  const ScheduleState& state = state_of(action.kernel.value().schedule);
  std::string key = structural_key(plain_state(state.inputs, state.outputs));
  for (const Port& port : action.inputs)
    key += fmt::format("\n{} {}", port.buffer, to_string(port.offset));
  for (const TensorType& type : results) key += to_string(type);
  const auto [known, is_new] = computed_.try_emplace(std::move(key));
  if (!is_new) return known->second;
  for (const TensorType& type : results) action.outputs.push_back(program_.add_buffer(type));
  known->second = action.outputs;
  program_.setup.push_back(std::move(action));
  return known->second;
}

void WeightStore::note_move(const Port& from, const Port& to, const Expr& position,
                            const Expr& moved, const Expr& shift) {
  if (is_constant(from.offset, 0))
    moves_[to.buffer] = {from.buffer, from.type.dtype, position, moved, shift};
}

void WeightStore::note_packing(const Port& from, const Port& packed, const Unpack& unpack) {
  if (!is_constant(from.offset, 0)) return;
  Copy copy{packed, [unpack, shape = from.type.shape](const Tensor& tensor, const Expr& position) {
              return unpack(tensor, simplify(unflatten_index(position, shape)));
            }};
  BufferId buffer = from.buffer;
  while (copies_.try_emplace(buffer, copy).second && moves_.contains(buffer)) {
    const Move& move = moves_.at(buffer);
    copy.read = [move, read = copy.read](const Tensor& tensor, const Expr& position) {
      const Expr value =
          read(tensor, simplify(substitute(move.moved, {{move.position, position}})));
      if (is_constant(move.shift, 0)) return value;
      return cast(move.dtype, value) - cast(move.dtype, move.shift);
    };
    buffer = move.from;
  }
}

void WeightStore::note_use(const Port& port) {
  if (moves_.contains(port.buffer))
    note_packing(port, port, [](const Tensor& tensor, const Indices& at) { return tensor(at); });
}

std::optional<WeightStore::Copy> WeightStore::packed_copy(const Port& port) const {
  const auto found = copies_.find(port.buffer);
  if (found == copies_.end() || !is_constant(port.offset, 0)) return std::nullopt;
  return found->second;
}

}  // namespace tw
