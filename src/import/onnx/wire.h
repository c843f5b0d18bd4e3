// Reading protobuf fields with protozero. A field of the wrong wire type is skipped, as unknown.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "graph/attrs.h"

namespace tw::onnx {

using Message = protozero::pbf_reader;

// The labels for a switch over `Message::tag_and_type`.
constexpr std::uint32_t number_field(int tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::varint);
}
constexpr std::uint32_t bytes_field(int tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited);
}
constexpr std::uint32_t float_field(int tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::fixed32);
}
constexpr std::uint32_t double_field(int tag) {
  return protozero::tag_and_type(tag, protozero::pbf_wire_type::fixed64);
}

inline std::string_view read_text(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// Appends one entry of a repeated field, or all of them if they are packed.
inline void read_integers(Message& message, Ints& list) {
  if (message.wire_type() == protozero::pbf_wire_type::varint) {
    list.push_back(message.get_int64());
    return;
  }
  for (const std::int64_t value : message.get_packed_int64()) list.push_back(value);
}

}  // namespace tw::onnx
