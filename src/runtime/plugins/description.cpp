#include "runtime/plugins/description.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <numeric>

#include "tilewright/error.h"

namespace tw::runtime {
namespace {

using nlohmann::json;

constexpr int newest_version = 1;
constexpr std::int64_t first_code = -(std::int64_t{1} << 62);

bool is_size(const json& item) { return item.is_number_integer() || item.is_object(); }

Numbers read_sizes(const json& list, std::int64_t size_count) {
  Numbers numbers;
  for (const json& item : list) {
    const auto number = (item.is_object() ? item.at("size") : item).get<std::int64_t>();
    if (item.is_object() && (number < 0 || number >= size_count))
      throw InvalidModel("a region names a size that it does not have");
    numbers.push_back(item.is_object() ? first_code + number : number);
  }
  return numbers;
}

Numbers read_indices(const json& list, std::size_t count) {
  const Numbers indices = read_sizes(list, 0);
  if (std::ranges::any_of(indices, [&](std::size_t index) { return index >= count; }))
    throw InvalidModel("a region names a tensor or a node that it does not have");
  return indices;
}

RegionTensor read_tensor(const json& tensor, std::int64_t size_count) {
  RegionTensor result{tensor.at("dtype").get<std::string>(),
                      read_sizes(tensor.at("shape"), size_count), tensor.contains("constant")};
  if (const auto value = tensor.find("value"); value != tensor.end()) {
    result.value = value->is_string() ? std::strtod(value->get<std::string>().c_str(), nullptr)
                                      : value->get<double>();
  }
  return result;
}

RegionNode read_node(const json& node, const Region& region) {
  RegionNode result{node.at("op").get<std::string>(),
                    read_indices(node.at("inputs"), region.tensors.size()),
                    read_indices(node.at("outputs"), region.tensors.size())};
  for (const auto& [name, value] : node.at("attrs").get_ref<const json::object_t&>()) {
    // A value that is not a list iterates as a list of one.
    if (value.is_string()) {
      result.texts[name] = value.get<std::string>();
    } else if (std::all_of(value.begin(), value.end(), is_size)) {
      result.integers[name] = read_sizes(value, region.size_count);
    }
  }
  return result;
}

}  // namespace

bool is_symbolic(std::int64_t number) { return number >= first_code && number < first_code / 2; }

Numbers RegionNode::list(const std::string& name, int count, std::int64_t fallback) const {
  Numbers numbers = integers.at(name);
  numbers.resize(count, fallback);
  return numbers;
}

Region::Region(std::string_view text) try {
  const json root = json::parse(text);
  if (root.at("version").get<std::int64_t>() > newest_version)
    throw Unsupported("a region has a newer format than this runtime reads; upgrade Tilewright");
  size_count = static_cast<std::int64_t>(root.at("sizes").size());
  for (const json& tensor : root.at("tensors")) tensors.push_back(read_tensor(tensor, size_count));
  inputs = read_indices(root.at("inputs"), tensors.size());
  outputs = read_indices(root.at("outputs"), tensors.size());
  for (const json& node : root.at("nodes")) nodes.push_back(read_node(node, *this));
  for (const json& composite : root.at("composites")) {
    const Numbers members = read_indices(composite, nodes.size());
    for (std::size_t i = 1; i < members.size(); ++i) nodes[members[i]].continues = true;
  }
} catch (const json::exception&) {
  throw InvalidModel("a region is not JSON with the expected fields");
}

Region Region::with_sizes(const std::int64_t* sizes) const {
  Region region = *this;
  const auto resolve = [&](Numbers& numbers) {
    for (std::int64_t& number : numbers) {
      if (is_symbolic(number) && number - first_code < size_count)
        number = sizes[number - first_code];
    }
  };
  for (RegionTensor& tensor : region.tensors) resolve(tensor.shape);
  for (RegionNode& node : region.nodes) {
    for (auto& [name, numbers] : node.integers) resolve(numbers);
  }
  return region;
}

std::int64_t volume(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

}  // namespace tw::runtime
