#include "import/tflite/table.h"

// No text is parsed as a number here, and without this the headers need their library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flatbuffers.h>
#include <flatbuffers/flexbuffers.h>

#include "tilewright/error.h"

namespace tw::tflite {
namespace {

constexpr std::size_t offset_size = sizeof(flatbuffers::uoffset_t);

/// Verifying a FlexBuffer takes time quadratic in its size, at worst.
constexpr std::size_t max_flexbuffer_bytes = 1 << 16;

void expect(bool verified) {
  if (!verified) throw InvalidModel("the file is damaged or truncated; download it again");
}

const std::uint8_t* unsigned_bytes(const char* pointer) {
  return reinterpret_cast<const std::uint8_t*>(pointer);
}

flatbuffers::Verifier verifier_of(std::string_view file) {
  return {unsigned_bytes(file.data()), file.size()};
}

const char* follow(std::string_view file, const char* pointer) {
  const flatbuffers::uoffset_t offset = verifier_of(file).VerifyOffset(pointer - file.data());
  expect(offset != 0);
  return pointer + offset;
}

flatbuffers::voffset_t field_offset(const char* table, int field) {
  return reinterpret_cast<const flatbuffers::Table*>(table)->GetOptionalFieldOffset(
      flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field)));
}

}  // namespace

Table::Table(std::string_view file, const char* pointer)
    : file_(file), start_(follow(file, pointer)) {
  expect(verifier_of(file).VerifyTableStart(unsigned_bytes(start_)));
}

Table Table::root(std::string_view file) {
  // A larger file keeps its weights after the FlatBuffer.
  return {file.substr(0, FLATBUFFERS_MAX_BUFFER_SIZE - 1), file.data()};
}

bool Table::has(int field) const { return is_present() && field_offset(start_, field) != 0; }

bool Table::has_fields_from(int first) const {
  constexpr int max_fields = 64;
  for (int field = first; field < max_fields; ++field) {
    if (has(field)) return true;
  }
  return false;
}

const char* Table::address(int field, std::size_t size) const {
  const flatbuffers::voffset_t offset = field_offset(start_, field);
  expect(verifier_of(file_).VerifyFieldStruct(unsigned_bytes(start_), offset, size, 1));
  return start_ + offset;
}

std::string_view Table::bytes(int field, std::size_t element_size) const {
  if (!has(field)) return {};
  const char* vector = follow(file_, address(field, offset_size));
  expect(verifier_of(file_).VerifyVectorOrString(unsigned_bytes(vector), element_size));
  return {vector + offset_size,
          flatbuffers::ReadScalar<flatbuffers::uoffset_t>(vector) * element_size};
}

Table Table::table(int field) const {
  return has(field) ? Table(file_, address(field, offset_size)) : Table();
}

std::vector<Table> Table::tables(int field) const {
  const std::string_view offsets = bytes(field, offset_size);
  std::vector<Table> result;
  for (std::size_t at = 0; at < offsets.size(); at += offset_size) {
    result.push_back({file_, &offsets[at]});
  }
  return result;
}

std::map<std::string, double> read_numbers(std::string_view flexbuffer) {
  if (flexbuffer.size() > max_flexbuffer_bytes) throw Unsupported("the options exceed 64 KiB");
  // The copy is aligned, and its zero ends a key that the verifier lets run to the end.
  std::vector<std::uint8_t> copy(flexbuffer.begin(), flexbuffer.end());
  copy.push_back(0);
  std::vector<std::uint8_t> seen;
  if (!flexbuffers::VerifyBuffer(copy.data(), flexbuffer.size(), &seen) ||
      !flexbuffers::GetRoot(copy.data(), flexbuffer.size()).IsMap()) {
    throw InvalidModel("the options are not a FlexBuffer map");
  }
  const flexbuffers::Map map = flexbuffers::GetRoot(copy.data(), flexbuffer.size()).AsMap();
  std::map<std::string, double> numbers;
  for (std::size_t i = 0; i < std::min(map.size(), map.Keys().size()); ++i) {
    const flexbuffers::Reference value = map.Values()[i];
    if (value.IsNumeric() || value.IsBool()) numbers[map.Keys()[i].AsKey()] = value.AsDouble();
  }
  return numbers;
}

}  // namespace tw::tflite
