#include <set>

#include "codegen/codegen.h"
#include "driver/build_library.h"
#include "runtime/session.h"
#include "support/check.h"

namespace tw {

void run_setup(Program& program) {
  Program setup{program.buffers, {.actions = std::exchange(program.setup, {})}};
  const std::vector<BufferId> touched = buffers_of(setup.body);
  if (touched.empty()) return;
  std::vector<Array> inputs;
  std::set<BufferId> computed;
  for (const BufferId id : touched) {
    Buffer& buffer = setup.buffers[id];
    if (!buffer.constant) {
      computed.insert(id);
      continue;
    }
    setup.body.inputs.push_back({buffer.type, id});
    inputs.push_back(*std::exchange(buffer.constant, std::nullopt));
  }
  for (const BufferId id : buffers_of(program.body)) {
    if (computed.contains(id)) setup.body.outputs.push_back({setup.buffers[id].type, id});
  }
  Names names;
  for (const Port& port : setup.body.inputs) names.inputs.push_back(std::to_string(port.buffer));
  for (const Port& port : setup.body.outputs) names.outputs.push_back(std::to_string(port.buffer));

  const Compiled library = build_library(setup, names, resolve_target("host"));
  try {
    const std::vector<Array> results = runtime::run_once(library.pieces, inputs);
    for (std::size_t i = 0; i < results.size(); ++i)
      program.buffers[setup.body.outputs[i].buffer].constant = results[i];
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());  // The bad value is one of the model's own.
  }
}

}  // namespace tw
