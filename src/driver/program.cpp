#include "driver/program.h"

#include <set>

#include "support/text.h"

namespace tw {

void for_each_action(const Body& body, const std::function<void(const Action&)>& function) {
  for (const Action& action : body.actions) {
    function(action);
    for (const Body& inner : action.inner_graphs) for_each_action(inner, function);
  }
}

std::vector<BufferId> buffers_of(const Body& body) {
  std::vector<BufferId> buffers;
  std::set<BufferId> seen;
  const auto note = [&](const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      if (seen.insert(port.buffer).second) buffers.push_back(port.buffer);
    }
  };
  for_each_action(body, [&](const Action& action) {
    note(action.inputs);
    note(action.outputs);
    for (const Body& inner : action.inner_graphs) note(inner.outputs);
  });
  note(body.outputs);
  return buffers;
}

std::string describe_nodes(const std::vector<std::string>& names) {
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const std::string& name : names) quoted.push_back(quote(name));
  return names.empty() ? "the model" : (names.size() == 1 ? "node " : "nodes ") + join(quoted);
}

}  // namespace tw
