// The numbers in the switches are those of the fields in onnx.proto.
#include "import/onnx/description.h"

#include <optional>

#include "import/onnx/wire.h"

namespace tw::onnx {
namespace {

constexpr auto delimited = protozero::pbf_wire_type::length_delimited;

/// The first field with that number.
std::optional<Message> field(std::optional<Message> message, int tag) {
  if (!message || !message->next(tag, delimited)) return std::nullopt;
  return message->get_message();
}

std::string_view text_field(Message message, int tag) {
  return message.next(tag, delimited) ? read_text(message) : std::string_view();
}

void read_shape(const Message& value, Description& description) {
  std::optional<Message> shape = field(field(field(value, 2), 1), 2);
  if (!shape) return;
  std::vector<Dim> sizes;
  while (shape->next(1, delimited)) {
    Message dim = shape->get_message();
    sizes.emplace_back(std::string(text_field(dim, 2)));
    if (!dim.next(1, protozero::pbf_wire_type::varint)) continue;
    if (const std::int64_t size = dim.get_int64(); size >= 0) sizes.back() = size;
  }
  description.shapes[text_field(value, 1)] = std::move(sizes);
}

void read_labels(Message node, Description& description) {
  const std::string_view type = text_field(node, 4);
  const std::string_view output = text_field(node, 2);
  const auto passed = description.labels.find(text_field(node, 1));
  if (type == "Identity" && passed != description.labels.end())
    description.labels[output] = passed->second;
  if (type != "ZipMap") return;
  Labels& labels = description.labels[output];
  while (node.next(5, delimited)) {
    for (Message attribute = node.get_message(); attribute.next();) {
      switch (attribute.tag_and_type()) {
        case number_field(8):
        case bytes_field(8): read_integers(attribute, labels.numbers); break;
        case bytes_field(9): labels.texts.push_back(read_text(attribute)); break;
        default: attribute.skip();
      }
    }
  }
}

void read_graph(Message graph, Description& description) {
  while (graph.next()) {
    switch (graph.tag_and_type()) {
      case bytes_field(1): read_labels(graph.get_message(), description); break;
      case bytes_field(2): description.graph_name = read_text(graph); break;
      case bytes_field(10): description.graph_text = read_text(graph); break;
      case bytes_field(11):
      case bytes_field(12): read_shape(graph.get_message(), description); break;
      default: graph.skip();
    }
  }
}

}  // namespace

Description read_description(std::string_view bytes) try {
  Description description;
  for (Message model(bytes.data(), bytes.size()); model.next();) {
    switch (model.tag_and_type()) {
      case bytes_field(2): description.producer = read_text(model); break;
      case bytes_field(4): description.domain = read_text(model); break;
      case number_field(5): description.version = model.get_int64(); break;
      case bytes_field(6): description.text = read_text(model); break;
      case bytes_field(7): read_graph(model.get_message(), description); break;
      case bytes_field(14): {
        const Message property = model.get_message();
        description.properties[text_field(property, 1)] = text_field(property, 2);
        break;
      }
      default: model.skip();
    }
  }
  return description;
} catch (const protozero::exception&) {
  return {};
}

}  // namespace tw::onnx
