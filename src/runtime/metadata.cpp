#include "runtime/metadata.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/abi.h"
#include "runtime/cpu.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

using nlohmann::json;

[[noreturn]] void damaged(const std::string& why) {
  throw InvalidModel("the library's metadata is damaged: " + why);
}

const json::array_t& elements(const json& list) { return list.get_ref<const json::array_t&>(); }

// A JSON string holds only Unicode, so a name that is not UTF-8 is stored as a list of bytes.
json name_to_json(const std::string& name) {
  return is_utf8(name) ? json(name) : json(std::vector<std::uint8_t>(name.begin(), name.end()));
}

std::string name_from_json(const json& name) {
  if (!name.is_array()) return name.get<std::string>();
  const auto bytes = name.get<std::vector<std::uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

template <class T>
json list_to_json(const std::vector<T>& items, json (*convert)(const T&)) {
  json list = json::array();
  for (const T& item : items) list.push_back(convert(item));
  return list;
}

template <class T>
std::vector<T> list_from_json(const json& list, T (*convert)(const json&)) {
  std::vector<T> items;
  for (const json& item : elements(list)) items.push_back(convert(item));
  return items;
}

json dim_to_json(const Dim& dim) {
  const auto* symbol = std::get_if<std::string>(&dim);
  return symbol ? name_to_json(*symbol) : json(std::get<std::int64_t>(dim));
}

Dim dim_from_json(const json& dim) {
  if (!dim.is_number_integer()) return name_from_json(dim);
  if (dim.get<std::int64_t>() < 0) damaged("a size is negative");
  return dim.get<std::int64_t>();
}

json tensor_to_json(const TensorInfo& tensor) {
  return {{"name", name_to_json(tensor.name)},
          {"dtype", dtype_name(tensor.dtype)},
          {"shape", list_to_json(tensor.shape, dim_to_json)}};
}

TensorInfo tensor_from_json(const json& tensor) {
  TensorInfo result;
  result.name = name_from_json(tensor.at("name"));
  result.dtype = parse_dtype(tensor.at("dtype").get<std::string>());
  result.shape = list_from_json(tensor.at("shape"), dim_from_json);
  return result;
}

json state_to_json(const StateInfo& state) {
  json tensor = tensor_to_json(state);
  tensor["start"] = list_to_json(state.start, dim_to_json);
  tensor["initial"] = std::vector<std::uint8_t>(state.initial.begin(), state.initial.end());
  tensor["appended_axis"] = state.appended_axis;
  return tensor;
}

StateInfo state_from_json(const json& state) {
  return {tensor_from_json(state), list_from_json(state.at("start"), dim_from_json),
          name_from_json(state.at("initial")), state.value("appended_axis", std::int64_t{-1})};
}

json region_to_json(const RegionInfo& region) {
  return {{"plugin", name_to_json(region.plugin)},
          {"path", name_to_json(region.path)},
          {"description", name_to_json(region.description)},
          {"function", name_to_json(region.function)}};
}

RegionInfo region_from_json(const json& region) {
  return {name_from_json(region.at("plugin")), name_from_json(region.at("path")),
          name_from_json(region.at("description")), name_from_json(region.at("function"))};
}

json kernel_to_json(const KernelInfo& kernel) {
  return {{"name", name_to_json(kernel.name)},
          {"nodes", list_to_json(kernel.nodes, name_to_json)},
          {"ops", list_to_json(kernel.ops, name_to_json)},
          {"implementation", name_to_json(kernel.implementation)},
          {"device", name_to_json(kernel.device)},
          {"schedule", name_to_json(kernel.schedule)},
          {"reason", name_to_json(kernel.reason)}};
}

KernelInfo kernel_from_json(const json& kernel) {
  KernelInfo result;
  result.name = name_from_json(kernel.at("name"));
  result.nodes = list_from_json(kernel.at("nodes"), name_from_json);
  result.ops = list_from_json(kernel.at("ops"), name_from_json);
  result.implementation = name_from_json(kernel.at("implementation"));
  result.device = name_from_json(kernel.at("device"));
  result.schedule = name_from_json(kernel.at("schedule"));
  if (kernel.contains("reason")) result.reason = name_from_json(kernel.at("reason"));
  return result;
}

json launch_to_json(const LaunchInfo& launch) {
  return {{"name", launch.name},
          {"threads", launch.threads},
          {"shared_bytes", launch.shared_bytes},
          {"tensors", launch.tensors},
          {"scalars", launch.scalars},
          {"faults", list_to_json(launch.faults, name_to_json)}};
}

LaunchInfo launch_from_json(const json& launch) {
  return {launch.at("name"),         launch.at("threads"),
          launch.at("shared_bytes"), launch.at("tensors"),
          launch.at("scalars"),      list_from_json(launch.at("faults"), name_from_json)};
}

json device_to_json(const DeviceCode& code) {
  if (code.kind.empty()) return nullptr;
  return {{"kind", code.kind},
          {"image_bytes", code.image_bytes},
          {"uses_doubles", code.uses_doubles},
          {"launches", list_to_json(code.launches, launch_to_json)}};
}

DeviceCode device_from_json(const json& code) {
  if (code.is_null()) return {};
  return {code.at("kind"), code.at("image_bytes"), code.at("uses_doubles"),
          list_from_json(code.at("launches"), launch_from_json)};
}

/// What differs between the targets of a library.
json code_to_json(const Metadata& metadata) {
  json code{{"target", name_to_json(metadata.target)},
            {"features", list_to_json(metadata.features, name_to_json)},
            {"regions", list_to_json(metadata.regions, region_to_json)},
            {"kernels", list_to_json(metadata.kernels, kernel_to_json)}};
  if (!metadata.entry.empty()) code["entry"] = name_to_json(metadata.entry);
  if (!metadata.output_starts.empty()) code["output_starts"] = metadata.output_starts;
  return code;
}

Metadata code_from_json(const json& code) {
  Metadata metadata;
  metadata.target = name_from_json(code.at("target"));
  metadata.features = list_from_json(code.at("features"), name_from_json);
  metadata.kernels = list_from_json(code.at("kernels"), kernel_from_json);
  if (code.contains("regions"))
    metadata.regions = list_from_json(code.at("regions"), region_from_json);
  if (code.contains("entry")) metadata.entry = name_from_json(code.at("entry"));
  if (code.contains("output_starts"))
    metadata.output_starts = code.at("output_starts").get<std::vector<std::int64_t>>();
  return metadata;
}

Metadata best_code(const json& root) {
  const json* best = &root;
  std::vector<std::string> targets;
  if (root.contains("better")) {
    for (const json& code : elements(root.at("better"))) {
      targets.push_back(name_from_json(code.at("target")));
      const auto features = list_from_json(code.at("features"), name_from_json);
      if (best == &root && missing_features(features).empty()) best = &code;
    }
  }
  targets.push_back(name_from_json(root.at("target")));
  Metadata metadata = code_from_json(*best);
  metadata.targets = std::move(targets);
  return metadata;
}

int lowest_version(const Metadata& metadata) {
  bool reports_values = false;
  for (const LaunchInfo& launch : metadata.device.launches) {
    for (const std::string& fault : launch.faults)
      reports_values = reports_values || fault.find('\x01') != std::string::npos;
  }
  const bool shares_names = std::ranges::any_of(metadata.symbols, [&](const std::string& name) {
    return std::ranges::count(metadata.symbols, name) > 1;
  });
  return metadata.state.empty() && !reports_values && !shares_names ? 1 : abi::format_version;
}

void check_version(std::int64_t version) {
  if (version < 1) damaged("its format version is " + std::to_string(version));
  if (version > abi::format_version) {
    throw Unsupported("the library has format version " + std::to_string(version) +
                      ", but this runtime reads versions up to " +
                      std::to_string(abi::format_version) + "; upgrade Tilewright");
  }
}

void check_starts(const Metadata& metadata) {
  const auto is_unknown = [&](std::int64_t input) { return input >= std::ssize(metadata.inputs); };
  if (metadata.output_starts.size() != metadata.outputs.size() ||
      std::ranges::any_of(metadata.output_starts, is_unknown)) {
    damaged("its outputs update inputs that it lacks");
  }
}

void check_symbols(const Metadata& metadata, std::int64_t version) {
  const auto check = [&](const std::vector<Dim>& shape, std::int64_t most = 1) {
    for (const Dim& dim : shape) {
      const auto* symbol = std::get_if<std::string>(&dim);
      const std::int64_t count = symbol ? std::ranges::count(metadata.symbols, *symbol) : 1;
      if (count < 1 || count > most) {
        damaged("the size " + quote(*symbol) + " is not declared exactly once");
      }
    }
  };
  const auto may_start_at = [](const Dim& dim, const Dim& start) {
    return std::holds_alternative<std::string>(dim) || dim == start;
  };
  for (const TensorInfo& input : metadata.inputs) check(input.shape, version > 1 ? 2 : 1);
  for (const StateInfo& state : metadata.state) {
    check(state.shape);
    check(state.start);
    if (state.appended_axis >= std::ssize(state.shape)) {
      damaged("the state " + quote(state.name) + " grows along an axis that it lacks");
    }
    if (!std::ranges::equal(state.shape, state.start, may_start_at)) {
      damaged("the state " + quote(state.name) + " does not start at its own shape");
    }
  }
}

}  // namespace

std::string serialize(const Metadata& metadata, std::span<const Metadata> better) {
  json root = code_to_json(metadata);
  root["format_version"] = lowest_version(metadata);
  root["device"] = device_to_json(metadata.device);
  root["symbols"] = list_to_json(metadata.symbols, name_to_json);
  root["inputs"] = list_to_json(metadata.inputs, tensor_to_json);
  root["outputs"] = list_to_json(metadata.outputs, tensor_to_json);
  if (!metadata.state.empty()) root["state"] = list_to_json(metadata.state, state_to_json);
  for (const Metadata& other : better) root["better"].push_back(code_to_json(other));
  return root.dump();
}

Metadata parse_metadata(std::string_view text) try {
  const json root = json::parse(text);
  check_version(root.at("format_version").get<std::int64_t>());
  Metadata metadata = best_code(root);
  if (root.contains("device")) metadata.device = device_from_json(root.at("device"));
  metadata.symbols = list_from_json(root.at("symbols"), name_from_json);
  metadata.inputs = list_from_json(root.at("inputs"), tensor_from_json);
  metadata.outputs = list_from_json(root.at("outputs"), tensor_from_json);
  if (root.contains("state")) metadata.state = list_from_json(root.at("state"), state_from_json);
  if (!metadata.output_starts.empty()) check_starts(metadata);
  check_symbols(metadata, root.at("format_version"));
  return metadata;
} catch (const json::exception&) {
  damaged("it is not JSON with the expected fields");
} catch (const InvalidInput& unknown_type) {
  damaged(printable(unknown_type.what()));
}

}  // namespace tw
