#include "driver/operands.h"

#include <algorithm>
#include <utility>

#include "lower/share_memory.h"
#include "te/tables.h"
#include "te/updates.h"

namespace tw {
namespace {

bool is_equal(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         std::equal(a.data(), a.data() + a.bytes(), b.data());
}

/// An operator makes its table anew for each node, and the library stores it once.
Port port_of_table(Program& program, const Array& table) {
  const TensorType type{table.dtype(), to_shape(table.shape())};
  const auto found = std::ranges::find_if(program.buffers, [&](const Buffer& buffer) {
    return buffer.constant && is_equal(*buffer.constant, table);
  });
  if (found == program.buffers.end()) return program.add_buffer(type, table);
  return {type, static_cast<BufferId>(found - program.buffers.begin())};
}

/// Whether one operand of `first` is all that reads the buffer from that action on.
bool is_last_read(const Program& program, const Action& first, BufferId buffer) {
  std::int64_t reads = std::ranges::count(program.body.outputs, buffer, &Port::buffer);
  bool has_begun = false;
  for_each_action(program.body, [&](const Action& action) {
    has_begun = has_begun || &action == &first;
    if (has_begun) reads += std::ranges::count(action.inputs, buffer, &Port::buffer);
  });
  return reads == 1;
}

bool is_whole(const Program& program, const Port& port) {
  return is_constant(port.offset, 0) &&
         same(product(port.type.shape), product(program.buffers[port.buffer].type.shape));
}

bool may_skip_elements(const Tensor& output) {
  const auto is_it = [&](const te::Update& update) { return same(update.result, output); };
  return output->definition->body &&
         std::ranges::none_of(te::updates_of(*output->definition), is_it);
}

}  // namespace

std::vector<Port> with_tables(Program& program, const Schedule& schedule,
                              const std::vector<Port>& given) {
  std::vector<Port> ports;
  std::size_t next = 0;
  for (const Tensor& input : state_of(schedule).inputs) {
    const Array* table = te::table_of(input);
    ports.push_back(table != nullptr ? port_of_table(program, *table) : given.at(next++));
  }
  return ports;
}

std::vector<std::int64_t> output_starts(const Program& program, const MemoryPlan& memory,
                                        std::size_t inputs, std::size_t outputs) {
  std::vector<std::int64_t> starts(outputs, overwritten_output);
  const auto is_callers = [&](const Port& port, Home::Kind kind, std::size_t count) {
    const Home& home = memory.homes[port.buffer];
    return home.kind == kind && std::cmp_less(home.index, count);
  };
  const auto index_of = [&](const Port& port) { return memory.homes[port.buffer].index; };
  for (const Action& action : program.body.actions) {
    if (!action.kernel) continue;
    const ScheduleState& state = state_of(action.kernel->schedule);
    for (std::size_t i = 0; i < action.outputs.size(); ++i) {
      if (is_callers(action.outputs[i], Home::Kind::Output, outputs) &&
          may_skip_elements(state.outputs[i])) {
        starts[index_of(action.outputs[i])] = partial_output;
      }
    }
    for (const UpdatedInput& update : updated_inputs(state)) {
      const Port& from = action.inputs[update.input];
      const Port& to = action.outputs[update.output];
      if (is_callers(from, Home::Kind::Input, inputs) && is_constant(from.offset, 0) &&
          is_callers(to, Home::Kind::Output, outputs) && is_whole(program, to) &&
          is_last_read(program, action, from.buffer)) {
        starts[index_of(to)] = index_of(from);
      }
    }
  }
  return starts;
}

}  // namespace tw
