#include "driver/plugins.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/convert_layout.h"
#include "driver/network.h"
#include "offload/generate.h"
#include "offload/region.h"
#include "ops/ops.h"
#include "runtime/cpu.h"
#include "runtime/library.h"
#include "support/check.h"
#include "support/suggest.h"
#include "support/text.h"
#include "target/target_list.h"
#include "tilewright/passes.h"

namespace tw {
namespace {

void list_sources(const Graph& graph, std::vector<std::string>& names) {
  for (const Node& node : graph.nodes()) {
    names.insert(names.end(), node.sources.begin(), node.sources.end());
    for (const Graph& inner : node.inner_graphs) list_sources(inner, names);
  }
}

void check_excluded(const Graph& graph, std::span<const std::string> excluded) {
  if (excluded.empty()) return;
  std::vector<std::string> names;
  list_sources(graph, names);
  for (const std::string& name : excluded) {
    if (std::ranges::count(names, name) > 0) continue;
    throw InvalidInput("there is no node " + quote(name) + " to exclude, or it does no work" +
                       did_you_mean(name, names));
  }
}

bool applies(const Graph& graph, const std::string& op) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.is(op) || std::ranges::any_of(node.inner_graphs,
                                              [&](const Graph& body) { return applies(body, op); });
  });
}

/// Throws at a misspelt operator. One of the user's is known by its being in the graph.
void check_operators(const Graph& graph, const Chain& chain) {
  for (const Chain::Link& link : chain.links) {
    for (const std::string& op : link.ops) {
      if (!applies(graph, op)) find_op(op);
    }
  }
}

/// A plug-in for another machine need not be on this one.
void prepare(const runtime::Plugin& plugin, const Target& target) {
  if (target.is_gpu()) {
    throw Unsupported(
        fmt::format("{} works on tensors in the CPU's memory, so it cannot serve a {} target",
                    plugin.functions->name, device_name(target.device)));
  }
  if (target.triple.starts_with(host_architecture())) plugin.prepare();
}

}  // namespace

std::vector<Provider> find_providers(const Graph& graph, const CompileOptions& options,
                                     const Target& target) {
  check_excluded(graph, options.offload_exclude);
  std::vector<Provider> providers;
  for (const std::string& name : options.offload) providers.push_back(plugin_provider(name, true));
  for (const std::string& name : options.libs) providers.push_back(plugin_provider(name, false));
  for (const std::string& name : libs_of_targets(options.target))
    providers.push_back(plugin_provider(name, false));
  for (const Provider& provider : providers) prepare(*provider.plugin, target);
  return providers;
}

Network partition(const Network& network, const PartitionOptions& options) {
  const Graph& graph = graph_of(network);
  check_excluded(graph, options.exclude);
  std::vector<Provider> providers;
  for (const std::string& name : options.libraries)
    providers.push_back(plugin_provider(name, true));
  const LayoutRequests layouts = with_layouts_of(providers, {});
  std::vector<Chain>& chains = providers.emplace_back().chains;
  for (const std::string& pattern : options.patterns)
    check_operators(graph, chains.emplace_back(parse_chain(pattern)));
  // A lone operator must not break up a composite that it could be part of.
  std::ranges::stable_sort(chains, std::greater(), [](const Chain& c) { return c.links.size(); });
  Refusals refusals;
  return network_of(partition(layouts.empty() ? graph : convert_layout(graph, layouts), providers,
                              options.exclude, refusals),
                    source_files_of(network));
}

PluginCall call_plugin(const Graph& graph, const Node& region, const std::vector<bool>& foldable,
                       const Target& target, int number) {
  const std::string& name = region.attrs.text("library");
  const runtime::Plugin plugin = runtime::find_plugin(name, region.attrs.text("path"));
  prepare(plugin, target);
  auto [json, sizes] = describe_region(graph, region, foldable);
  PluginCall call{.info = {.nodes = region.sources,
                           .implementation = name,
                           .device = name,
                           .schedule = "default",
                           .reason = region.attrs.text("reason")},
                  .region = {name, plugin.path, std::move(json)},
                  .sizes = std::move(sizes),
                  .flops = count_region_flops(region.inner_graphs[0])};
  for (const Node& node : region.inner_graphs[0].nodes()) call.info.ops.push_back(node.op->name);
  const std::string function = fmt::format("tw_region_{}_{}", name, number);
  call.objects = with_context(
      [&] { return describe_nodes(region.sources) + ": the plug-in " + quote(name); },
      [&] { return generate_objects(plugin, call.region.description, function, target); });
  if (!call.objects.empty()) call.region = {name, "", call.region.description, function};
  return call;
}

void explain_refusals(Body& body, const Refusals& refusals) {
  if (refusals.empty()) return;
  for (Action& action : body.actions) {
    for (Body& inner : action.inner_graphs) explain_refusals(inner, refusals);
    if (!action.kernel) continue;
    KernelInfo& info = action.kernel->info;
    for (const std::string& op : info.ops) {
      for (const std::string& source :
           info.nodes.empty() ? std::vector<std::string>(1) : info.nodes) {
        const auto found = refusals.find({op, source});
        if (found == refusals.end() || info.reason.find(found->second) != std::string::npos)
          continue;
        info.reason += (info.reason.empty() ? "" : "; ") + found->second;
      }
    }
  }
}

void check_linked_regions(const Compiled& compiled) {
  const auto is_linked = [](const RegionInfo& region) { return !region.function.empty(); };
  if (std::ranges::none_of(compiled.metadata.regions, is_linked)) return;
  try {
    const runtime::Library library(compiled.pieces);
  } catch (const Unsupported&) {
    return;  // It is for another machine.
  }
}

}  // namespace tw
