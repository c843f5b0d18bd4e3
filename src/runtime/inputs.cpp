#include "runtime/inputs.h"

#include <algorithm>

#include "support/suggest.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

[[noreturn]] void reject_names(const Metadata& metadata,
                               const std::map<std::string, Array>& feeds) {
  std::vector<std::string> known;
  std::vector<std::string> missing;
  for (const TensorInfo& input : metadata.inputs) {
    known.push_back(input.name);
    if (feeds.contains(input.name)) continue;
    missing.push_back(quote(input.name) + " (" + std::string(dtype_name(input.dtype)) + " " +
                      shape_text(input.shape) + ")");
  }
  for (const auto& feed : feeds) {
    if (std::ranges::find(known, feed.first) != known.end()) continue;
    throw InvalidInput("the model has no input " + quote(feed.first) +
                       did_you_mean(feed.first, known));
  }
  throw InvalidInput((missing.size() == 1 ? "missing input " : "missing inputs ") + join(missing));
}

[[noreturn]] void reject_size(const Metadata& metadata, const std::string& symbol,
                              std::int64_t first_size, const TensorInfo& input, std::size_t axis,
                              std::int64_t size) {
  const auto first = std::ranges::find_if(metadata.inputs, [&](const TensorInfo& other) {
    return std::ranges::count(other.shape, Dim(symbol)) > 0;
  });
  throw InvalidInput("the size " + quote(symbol) + " is " + std::to_string(first_size) +
                     " in input " + quote(first->name) + ", but " + std::to_string(size) +
                     " on axis " + std::to_string(axis) + " of input " + quote(input.name));
}

}  // namespace

std::vector<Array> order_inputs(const Metadata& metadata,
                                const std::map<std::string, Array>& feeds) {
  std::vector<Array> inputs;
  inputs.reserve(metadata.inputs.size());
  for (const TensorInfo& input : metadata.inputs) {
    const auto feed = feeds.find(input.name);
    if (feed == feeds.end()) reject_names(metadata, feeds);
    inputs.push_back(feed->second);
  }
  if (feeds.size() > inputs.size()) reject_names(metadata, feeds);
  return inputs;
}

void check_type(const TensorInfo& expected, const Array& given) {
  if (given.dtype() != expected.dtype) {
    throw InvalidInput("input " + quote(expected.name) + " is " +
                       std::string(dtype_name(given.dtype())) + ", but the model expects " +
                       std::string(dtype_name(expected.dtype)));
  }
  const auto fits = [](const Dim& dim, std::int64_t size) {
    return std::holds_alternative<std::string>(dim) || std::get<std::int64_t>(dim) == size;
  };
  if (!std::ranges::equal(expected.shape, given.shape(), fits)) {
    throw InvalidInput("input " + quote(expected.name) + " has shape " + shape_text(given.shape()) +
                       ", but the model expects " + shape_text(expected.shape));
  }
}

std::vector<std::int64_t> bind_symbols(const Metadata& metadata, std::span<const Array> inputs) {
  if (inputs.size() != metadata.inputs.size()) {
    throw InvalidInput("the number of inputs is " + std::to_string(inputs.size()) +
                       ", but the model takes " + std::to_string(metadata.inputs.size()));
  }
  std::vector<std::int64_t> values(metadata.symbols.size(), -1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& input = metadata.inputs[i];
    check_type(input, inputs[i]);
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const auto* symbol = std::get_if<std::string>(&input.shape[axis]);
      if (symbol == nullptr) continue;
      const std::int64_t size = inputs[i].shape()[axis];
      // Each use of a name that is listed twice may differ, and follows the listed ones.
      if (std::ranges::count(metadata.symbols, *symbol) > 1) {
        values.push_back(size);
        continue;
      }
      std::int64_t& value =
          values[std::ranges::find(metadata.symbols, *symbol) - metadata.symbols.begin()];
      if (value >= 0 && value != size) reject_size(metadata, *symbol, value, input, axis, size);
      value = size;
    }
  }
  return values;
}

}  // namespace tw::runtime
