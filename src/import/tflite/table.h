// FlatBuffers without a schema. The library's verifier checks each field before it is read.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/attrs.h"

namespace tw::tflite {

/// Fields go by their number in the schema. A table that is absent has none. Whatever is damaged
/// throws `InvalidModel`.
class Table {
 public:
  Table() = default;

  /// The file must start at an address that is a multiple of 8.
  static Table root(std::string_view file);

  bool is_present() const { return start_ != nullptr; }
  bool has(int field) const;
  bool has_fields_from(int first) const;

  template <class T>
  T scalar(int field, T fallback = {}) const {
    if (has(field)) std::memcpy(&fallback, address(field, sizeof(T)), sizeof(T));
    return fallback;
  }
  std::int64_t integer(int field, std::int32_t fallback = 0) const {
    return scalar<std::int32_t>(field, fallback);
  }
  int byte(int field) const { return scalar<std::uint8_t>(field); }
  bool flag(int field) const { return byte(field) != 0; }
  double real(int field) const { return scalar<float>(field); }

  /// The contents of a string or of a vector, which may not be aligned.
  std::string_view bytes(int field, std::size_t element_size = 1) const;

  template <class Stored, class Result = std::int64_t>
  std::vector<Result> list(int field) const {
    const std::string_view data = bytes(field, sizeof(Stored));
    std::vector<Result> elements;
    for (std::size_t at = 0; at < data.size(); at += sizeof(Stored)) {
      Stored element{};
      std::memcpy(&element, &data[at], sizeof(Stored));
      elements.push_back(element);
    }
    return elements;
  }

  Table table(int field) const;
  std::vector<Table> tables(int field) const;

 private:
  /// The table that an offset at `pointer` leads to.
  Table(std::string_view file, const char* pointer);

  const char* address(int field, std::size_t size) const;

  std::string_view file_;
  const char* start_ = nullptr;
};

/// A FlexBuffer map, as which custom operators store their options. Booleans become integers, and
/// blobs lists of them. What is no number, string or list of numbers becomes its JSON text.
Attrs read_options(std::string_view flexbuffer);

/// The numbers among those.
std::map<std::string, double> read_numbers(std::string_view flexbuffer);

}  // namespace tw::tflite
