#include "import/tflite/custom_options.h"

// No text is parsed as a number here, and without this the headers need their library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <algorithm>

#include "tilewright/error.h"

namespace tw::tflite {
namespace {

/// Verifying a FlexBuffer takes time quadratic in its size, at worst.
constexpr std::size_t max_flexbuffer_bytes = 1 << 16;

std::vector<flexbuffers::Reference> elements_of(const flexbuffers::Reference& value) {
  std::vector<flexbuffers::Reference> elements;
  const auto add = [&](const auto& list) {
    for (std::size_t i = 0; i < list.size(); ++i) elements.push_back(list[i]);
  };
  if (value.IsVector()) add(value.AsVector());
  if (value.IsTypedVector()) add(value.AsTypedVector());
  if (value.IsFixedTypedVector()) add(value.AsFixedTypedVector());
  return elements;
}

/// Any number of lists may share one element, so a small buffer can stand for a huge value.
void count_elements(const flexbuffers::Reference& value, int depth, std::size_t& count) {
  constexpr int max_depth = 16;
  count += 1 + (value.IsBlob() || value.IsString() ? value.AsBlob().size() : 0);
  if (count > max_depth * max_flexbuffer_bytes || depth > max_depth)
    throw Unsupported("the options are too large, or nest too deeply");
  for (const flexbuffers::Reference& element : elements_of(value))
    count_elements(element, depth + 1, count);
}

Attr to_attr(const flexbuffers::Reference& value) {
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsIntOrUint() || value.IsBool()) return value.AsInt64();
  if (value.IsString()) return value.AsString().str();
  if (value.IsBlob())
    return Ints(value.AsBlob().data(), value.AsBlob().data() + value.AsBlob().size());
  const std::vector<flexbuffers::Reference> elements = elements_of(value);
  const auto is_number = [](const auto& element) {
    return element.IsNumeric() || element.IsBool();
  };
  if (!value.IsAnyVector() || value.IsMap() || !std::ranges::all_of(elements, is_number)) {
    std::string text;
    value.ToString(true, true, text);
    return text;
  }
  Ints integers;
  Reals reals;
  for (const flexbuffers::Reference& element : elements) {
    reals.push_back(element.AsDouble());
    if (!element.IsFloat()) integers.push_back(element.AsInt64());
  }
  return integers.size() == reals.size() ? Attr(integers) : Attr(reals);
}

}  // namespace

Attrs read_options(std::string_view flexbuffer) {
  if (flexbuffer.size() > max_flexbuffer_bytes) throw Unsupported("the options exceed 64 KiB");
  // The copy is aligned, and its zero ends a key that the verifier lets run to the end.
  std::vector<std::uint8_t> copy(flexbuffer.begin(), flexbuffer.end());
  copy.push_back(0);
  std::vector<std::uint8_t> seen;
  if (!flexbuffers::VerifyBuffer(copy.data(), flexbuffer.size(), &seen) ||
      !flexbuffers::GetRoot(copy.data(), flexbuffer.size()).IsMap()) {
    throw InvalidModel("the options are not a FlexBuffer map");
  }
  const flexbuffers::Reference root = flexbuffers::GetRoot(copy.data(), flexbuffer.size());
  std::size_t count = 0;
  count_elements(root, 0, count);
  const flexbuffers::Map map = root.AsMap();
  Attrs options;
  for (std::size_t i = 0; i < std::min(map.size(), map.Keys().size()); ++i) {
    const flexbuffers::Reference value = map.Values()[i];
    if (!value.IsNull()) options[map.Keys()[i].AsKey()] = to_attr(value);
  }
  return options;
}

std::map<std::string, double> read_numbers(std::string_view flexbuffer) {
  std::map<std::string, double> numbers;
  for (const auto& [name, option] : read_options(flexbuffer)) {
    if (const auto* real = std::get_if<double>(&option)) numbers[name] = *real;
    if (const auto* whole = std::get_if<std::int64_t>(&option))
      numbers[name] = static_cast<double>(*whole);
  }
  return numbers;
}

}  // namespace tw::tflite
