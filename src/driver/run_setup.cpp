#include <algorithm>
#include <map>
#include <set>

#include "codegen/codegen.h"
#include "driver/build_library.h"
#include "runtime/session.h"
#include "support/check.h"
#include "support/spill.h"

namespace tw {
namespace {

/// A larger step on the way to a stored weight gets a file, and not a slot of working memory.
constexpr std::int64_t max_working_bytes = std::int64_t{128} << 20;

/// The actions that `wanted` need, depth first, so that few of their results are live at once.
std::vector<Action> needed_actions(std::vector<Action> all, const std::vector<BufferId>& wanted) {
  std::map<BufferId, std::size_t> makers;
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const Port& port : all[i].outputs) makers[port.buffer] = i;
  }
  std::vector<Action> ordered;
  std::vector<BufferId> pending(wanted.rbegin(), wanted.rend());
  while (!pending.empty()) {
    const auto maker = makers.find(pending.back());
    if (maker == makers.end()) {
      pending.pop_back();
      continue;
    }
    Action& action = all[maker->second];
    const auto missing = std::ranges::find_if(
        action.inputs, [&](const Port& port) { return makers.contains(port.buffer); });
    if (missing != action.inputs.end()) {
      pending.push_back(missing->buffer);
      continue;
    }
    for (const Port& port : action.outputs) makers.erase(port.buffer);
    ordered.push_back(std::move(action));
  }
  return ordered;
}

}  // namespace

void run_setup(std::span<Program> programs) {
  std::vector<BufferId> wanted;
  for (const Program& program : programs)
    std::ranges::copy(buffers_of(program.body), std::back_inserter(wanted));
  const std::set<BufferId> stored(wanted.begin(), wanted.end());
  Program setup{programs[0].buffers,
                {.actions = needed_actions(std::exchange(programs[0].setup, {}), wanted)}};
  if (setup.body.actions.empty()) return;
  Names names;
  std::vector<Array> inputs;
  std::vector<Array> results;
  Spill spill;
  for (const BufferId id : buffers_of(setup.body)) {
    Buffer& buffer = setup.buffers[id];
    const Ints shape = *as_integers(buffer.type.shape);
    const std::int64_t bytes = *as_integer(product(buffer.type.shape)) * size_of(buffer.type.dtype);
    if (buffer.constant) {
      setup.body.inputs.push_back({buffer.type, id});
      names.inputs.push_back(std::to_string(id));
      inputs.push_back(*std::exchange(buffer.constant, std::nullopt));
    } else if (stored.contains(id) || bytes > max_working_bytes) {
      setup.body.outputs.push_back({buffer.type, id});
      names.outputs.push_back(std::to_string(id));
      results.push_back(spill.allocate(buffer.type.dtype, shape));
      if (!stored.contains(id)) continue;
      for (Program& program : programs) program.buffers[id].constant = results.back();
    }
  }

  const Compiled library = build_library(setup, names, resolve_target("host"));
  try {
    runtime::Session(std::make_shared<runtime::Library>(library.pieces), 0).run(inputs, results);
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());  // The bad value is one of the model's own.
  }
}

}  // namespace tw
