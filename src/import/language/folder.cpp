#include "import/language/folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "import/source.h"
#include "support/files.h"

namespace tw::language {
namespace {

using Json = nlohmann::json;

/// No setting that counts lies deeper, or has a longer path.
constexpr int max_depth = 4;
constexpr std::size_t max_path = 128;

Config::Setting setting_of(const Json& value) {
  const auto is_number = [](const Json& item) { return item.is_number() || item.is_boolean(); };
  const auto number = [](const Json& item) {
    return item.is_boolean() ? static_cast<double>(item.get<bool>()) : item.get<double>();
  };
  if (is_number(value)) return number(value);
  if (value.is_string()) return value.get<std::string>();
  if (value.empty()) return Config::Null();
  if (std::ranges::all_of(value, is_number)) {
    Reals numbers;
    for (const Json& item : value) numbers.push_back(number(item));
    return numbers;
  }
  Config::Texts texts;
  for (const Json& item : value) texts.push_back(item.is_string() ? item.get<std::string>() : "");
  return texts;
}

void flatten(const Json& object, const std::string& prefix, int depth, Config& config) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_object()) {
      config.set(prefix + key, setting_of(value));
    } else if (depth < max_depth && prefix.size() + key.size() < max_path) {
      flatten(value, prefix + key + '.', depth + 1, config);
    }
  }
}

Ints sizes_of(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& item) {
    return item.is_number_unsigned() && item.get<std::uint64_t>() <= INT64_MAX;
  };
  if (list == entry.end() || !list->is_array() || !std::ranges::all_of(*list, is_size))
    throw InvalidModel(fmt::format("its {} must be a list of sizes", quote(key)));
  return list->get<Ints>();
}

StoredTensor tensor_of(const Json& entry, const Array& data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) throw InvalidModel("it has no \"dtype\"");
  const auto name = dtype->get<std::string>();
  if (name != "F32" && name != "F16" && name != "BF16") {
    throw Unsupported(
        fmt::format("the weight type {} is not supported; F32, F16 and BF16 are", printable(name)));
  }
  const Ints range = sizes_of(entry, "data_offsets");
  if (range.size() != 2) throw InvalidModel("it must have two \"data_offsets\"");
  StoredTensor tensor =
      tensor_at(data, range[0], weight_type_named(name), sizes_of(entry, "shape"));
  if (range[1] - range[0] != tensor.bytes.size()) {
    throw InvalidModel(fmt::format("it has {} bytes, but its shape {} takes {}",
                                   range[1] - range[0], shape_text(tensor.shape),
                                   tensor.bytes.size()));
  }
  return tensor;
}

/// Buffers that follow from the settings, and Gemma 3's half for images.
bool is_needless(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return name == "__metadata__" || name.ends_with("rotary_emb.inv_freq") ||
         name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         has("vision_tower.") || has("multi_modal_projector.");
}

/// The file of each tensor.
std::map<std::string, std::string> parse_index(const Array& file) {
  const Json index = parse_object(bytes_text(file));
  const auto shards = index.find("weight_map");
  if (shards == index.end() || !shards->is_object()) throw InvalidModel("it has no \"weight_map\"");
  std::map<std::string, std::string> homes;
  for (const auto& [tensor, shard] : shards->get_ref<const Json::object_t&>()) {
    if (!shard.is_string()) throw InvalidModel("it names no shard for " + quote(tensor));
    if (!is_needless(tensor)) homes[tensor] = shard.get<std::string>();
  }
  return homes;
}

}  // namespace

Json parse_object(std::string_view text) try {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw InvalidModel("it is in UTF-16; save it as UTF-8");
  if (const std::string what = describe_impostor(text); !what.empty() && !text.starts_with('{'))
    throw InvalidModel("it " + what);
  Json json = Json::parse(text);
  if (!json.is_object()) throw InvalidModel("it holds no JSON object");
  return json;
} catch (const Json::parse_error& error) {
  throw InvalidModel(fmt::format("it is not valid JSON at byte {}", error.byte));
} catch (const Json::exception&) {
  throw InvalidModel("a number in its JSON is out of range");
}

Config parse_config(std::string_view text) {
  Config config;
  flatten(parse_object(text), {}, 0, config);
  return config;
}

StoredTensors parse_safetensors(const Array& file) {
  const std::string_view bytes = bytes_text(file);
  std::uint64_t length = 0;
  if (bytes.size() > sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
  if (length == 0 || bytes[sizeof length] != '{') {
    const std::string impostor = describe_impostor(bytes);
    throw InvalidModel("it " + (impostor.empty() ? "is not a safetensors file" : impostor));
  }
  if (length > bytes.size() - sizeof length)
    throw InvalidModel(
        "its header ends after the file does, which is truncated; download it again");
  const Json header = parse_object(bytes.substr(sizeof length, length));
  const Array data = bytes_at(file, sizeof length + length, bytes.size() - sizeof length - length);
  StoredTensors tensors;
  std::size_t total = 0;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (is_needless(name)) continue;
    tensors[name] = with_context([&] { return "tensor " + quote(name); },
                                 [&] { return tensor_of(entry, data); });
    total += tensors[name].bytes.bytes();
    if (total > data.bytes()) throw InvalidModel("the tensors overlap, up to " + quote(name));
  }
  return tensors;
}

bool has_file(const std::string& folder, const std::string& name) {
  std::error_code ignored;
  // A broken link counts, so that it is reported and not passed over.
  return std::filesystem::exists(std::filesystem::symlink_status(folder + '/' + name, ignored));
}

Array map_in(const std::string& folder, const std::string& name) {
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    throw InvalidModel(quote(name) + " is no file of this folder");
  if (!has_file(folder, name)) throw InvalidModel("the folder has no " + printable(name));
  return map_file(folder + '/' + name);
}

Config read_config(const std::string& folder, const std::string& name) {
  return read_in(folder, name, [](const Array& file) { return parse_config(bytes_text(file)); });
}

StoredTensors read_tensors(const std::string& folder) {
  const std::string whole = "model.safetensors";
  const std::string index = "model.safetensors.index.json";
  if (has_file(folder, whole) || !has_file(folder, index))
    return read_in(folder, whole, parse_safetensors);
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, shard] : read_in(folder, index, parse_index)) {
    if (!shards.contains(shard)) shards[shard] = read_in(folder, shard, parse_safetensors);
    if (!shards[shard].contains(name)) {
      throw InvalidModel(fmt::format("{} lacks the tensor {}, which {} places there",
                                     printable(shard), quote(name), index));
    }
    tensors.insert(shards[shard].extract(name));
  }
  return tensors;
}

}  // namespace tw::language
