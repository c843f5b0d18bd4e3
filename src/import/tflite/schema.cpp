#include "import/tflite/schema.h"

#include <array>

#include "tilewright/error.h"

namespace tw::tflite {

const schema::Model& verified_model(std::string_view file) {
  // A larger file keeps its weights after the FlatBuffer.
  file = file.substr(0, FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  constexpr int max_depth = 64;
  // Tables may share their lists, so only this keeps the time in proportion to the file.
  const auto max_tables = static_cast<flatbuffers::uoffset_t>(file.size());
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(file.data()), file.size(),
                                 max_depth, max_tables);
  if (!schema::VerifyModelBuffer(verifier)) {
    throw InvalidModel("the file is damaged or truncated; download it again");
  }
  return *schema::GetModel(file.data());
}

const void* empty_table() {
  // A vtable of 4 bytes, which lists no field, and a table of 4 bytes that points back at it.
  alignas(4) static constexpr std::array<std::uint8_t, 8> bytes{4, 0, 4, 0, 4, 0, 0, 0};
  return &bytes[4];
}

const void* find_options(const OperatorDef& op, schema::Options kind, std::size_t known_fields) {
  if (op.table->options_type() == schema::Options::NONE) return nullptr;
  if (op.table->options_type() != kind)
    throw InvalidModel("it has the options of another operator");
  const auto& options = or_empty(static_cast<const flatbuffers::Table*>(op.table->options()));
  constexpr flatbuffers::voffset_t max_fields = 64;
  for (auto field = static_cast<flatbuffers::voffset_t>(known_fields); field < max_fields;
       ++field) {
    if (options.CheckField(flatbuffers::FieldIndexToOffset(field))) {
      throw Unsupported("it has an option that is not supported");
    }
  }
  return &options;
}

}  // namespace tw::tflite
