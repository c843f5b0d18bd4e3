// The operators for which a user can ask for a layout.
#include <fmt/format.h>

#include <algorithm>

#include "passes/arrangement.h"
#include "passes/layouts.h"
#include "support/check.h"
#include "support/dtype.h"
#include "support/suggest.h"
#include "support/text.h"

namespace tw {
namespace {

struct RequestKey {
  std::string name;
  std::string spatial;  ///< Such as "HW". If empty, the layout that is asked for decides.
  bool has_kernel = false;
};

std::vector<RequestKey> request_keys() {
  std::vector<RequestKey> keys{{"pool"}, {"resize"}, {"quantized_conv2d_transpose", "HW", true}};
  for (const std::string spatial : {"W", "HW", "DHW"}) {
    for (const std::string_view name : {"conv{}d", "conv{}d_transpose", "quantized_conv{}d",
                                        "max_pool{}d", "avg_pool{}d", "resize{}d"}) {
      keys.push_back({fmt::format(fmt::runtime(name), spatial.size()), spatial,
                      name.find("conv") != std::string_view::npos});
    }
  }
  std::ranges::sort(keys, {}, &RequestKey::name);
  return keys;
}

void check_request(const RequestKey& key, const std::vector<std::string>& layouts) {
  std::string spatial = key.spatial;
  if (spatial.empty()) {
    const std::size_t letters = layouts.empty() ? 0 : letters_of(layouts[0]).size();
    spatial = letters == 3 ? "W" : letters == 5 ? "DHW" : "HW";
  }
  if (layouts.size() != (key.has_kernel ? 2 : 1)) {
    throw InvalidInput(fmt::format(
        key.has_kernel ? fmt::runtime("it takes 2 layouts, [data, kernel], such as "
                                      "[\"N{}C\", \"default\"], but was given {}")
                       : fmt::runtime("it takes 1 layout, [data], such as [\"N{}C\"], but was "
                                      "given {}"),
        spatial, layouts.size()));
  }
  if (layouts[0] == "default") {
    throw InvalidInput(fmt::format(
        "only the kernel layout can be \"default\"; name the data layout, such as NC{0}, N{0}C or "
        "NC{0}8c",
        spatial));
  }
  try {
    parse_layout(layouts[0], "NC" + spatial);
    if (key.has_kernel && layouts[1] != "default") parse_layout(layouts[1], "OI" + spatial);
  } catch (const InvalidModel& error) {
    throw InvalidInput(error.what());
  }
}

}  // namespace

void check_layout_requests(const LayoutRequests& requests) {
  const std::vector<RequestKey> keys = request_keys();
  std::vector<std::string> names;
  for (const RequestKey& key : keys) names.push_back(key.name);
  for (const auto& request : requests) {
    const std::string& name = request.first;
    const auto key = std::ranges::find(keys, name, &RequestKey::name);
    if (key == keys.end()) {
      throw InvalidInput(fmt::format("{} is not an operator that takes a layout; those are {}{}",
                                     quote(name), join(names), did_you_mean(name, names)));
    }
    with_context([&] { return "the layouts of " + name; },
                 [&] { check_request(*key, request.second); });
  }
}

const std::vector<std::string>* find_request(const LayoutRequests& requests, const Graph& graph,
                                             const Node& node) {
  const auto find = [&](const std::string& name) {
    const auto found = requests.find(name);
    return found != requests.end() ? &found->second : nullptr;
  };
  if (has_kernel_layout(node)) {
    constexpr std::string_view quantized = "quantized_";
    const std::string& name = node.op->name;
    const auto* own = find(name);
    return own == nullptr && name.starts_with(quantized) ? find(name.substr(quantized.size()))
                                                         : own;
  }
  if (!node.is("pool") && !node.is("resize")) return nullptr;
  const std::size_t dimensions = letters_of(apparent_layout(graph, node)).size();
  if (dimensions < 3) return nullptr;
  const std::string kind = node.is("resize") ? "" : node.attrs.text("kind");
  // A quantized average is a sum of integers, and then a division.
  const bool averages =
      kind == "average" || (kind == "sum" && is_integer(graph[node.inputs[0]].dtype));
  const std::string prefix = averages ? "avg_" : kind.empty() ? "" : kind + "_";
  if (const auto* own = find(fmt::format("{}{}{}d", prefix, node.op->name, dimensions - 2)))
    return own;
  const auto* general = find(node.op->name);
  return general != nullptr && letters_of((*general)[0]).size() == dimensions ? general : nullptr;
}

}  // namespace tw
