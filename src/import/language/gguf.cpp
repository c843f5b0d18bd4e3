#include "import/language/gguf.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>

#include "support/check.h"
#include "support/files.h"
#include "support/text.h"

namespace tw::language {
namespace {

// clang-format off
enum ValueType : std::uint8_t { U8, I8, U16, I16, U32, I32, F32, Flag, Text, List, U64, I64, F64 };
// clang-format on

/// By type. That of a text is the size of its length.
constexpr std::array<std::size_t, 13> value_bytes{1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

constexpr std::size_t max_axes = 4;
constexpr std::size_t min_key_bytes = 13;
constexpr std::size_t min_record_bytes = 24;

class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  /// Throws unless so many items of at least that size can follow.
  void expect(std::uint64_t count, std::size_t size, std::string_view items) const {
    if (count <= rest_.size() / size) return;
    throw InvalidModel(
        fmt::format("the file is truncated or damaged: {} {} do not fit in its last {} bytes",
                    count, items, rest_.size()));
  }

  std::string_view take(std::uint64_t count) {
    expect(count, 1, "bytes");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T>
  T next() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string_view text() { return take(next<std::uint64_t>()); }

  std::optional<std::int64_t> integer(std::uint32_t type) {
    switch (type) {
      case U8:
      case Flag: return next<std::uint8_t>();
      case I8: return next<std::int8_t>();
      case U16: return next<std::uint16_t>();
      case I16: return next<std::int16_t>();
      case U32: return next<std::uint32_t>();
      case I32: return next<std::int32_t>();
      case U64: return std::min<std::uint64_t>(next<std::uint64_t>(), INT64_MAX);
      case I64: return next<std::int64_t>();
      default: return std::nullopt;
    }
  }

  std::optional<double> number(std::uint32_t type) {
    if (type == F32) return next<float>();
    if (type == F64) return next<double>();
    return integer(type);
  }

 private:
  std::string_view rest_;
};

void read_version(Cursor& cursor) {
  if (!is_gguf(cursor.rest())) throw InvalidModel("it is not a GGUF file");
  cursor.take(4);
  const auto version = cursor.next<std::uint32_t>();
  if (version == 2 || version == 3) return;
  if (version == 2 << 24 || version == 3 << 24)
    throw Unsupported("it is a big-endian GGUF file; only little-endian ones are supported");
  throw Unsupported(fmt::format("GGUF version {} is not supported; 2 and 3 are", version));
}

struct Record {
  std::string_view name;
  Ints shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

Record read_record(Cursor& cursor) {
  Record record{cursor.text()};
  const auto rank = cursor.next<std::uint32_t>();
  if (rank > max_axes)
    throw InvalidModel(fmt::format("the tensor {} has {} axes", quote(record.name), rank));
  // The fastest axis is listed first.
  for (std::uint32_t axis = 0; axis < rank; ++axis)
    record.shape.insert(record.shape.begin(), cursor.next<std::int64_t>());
  record.type = cursor.next<std::uint32_t>();
  record.offset = cursor.next<std::uint64_t>();
  return record;
}

void add_tensor(StoredTensors& tensors, std::string_view name, StoredTensor tensor) {
  if (!tensors.emplace(name, std::move(tensor)).second)
    throw InvalidModel("there are two tensors named " + quote(name));
}

/// The elements of a key's value. `next` gives nothing if they are not `kind`.
template <class T, class Values, class Next>
std::vector<T> elements_of(const Values& values, std::string_view key, std::string_view kind,
                           const Next& next) {
  std::vector<T> elements;
  const auto found = values.find(key);
  if (found == values.end()) return elements;
  Cursor cursor(found->second.bytes);
  for (std::uint64_t i = 0; i < found->second.count; ++i) {
    const std::optional<T> element = next(cursor, found->second.type);
    if (!element) throw InvalidModel(fmt::format("the key {} must hold {}", quote(key), kind));
    elements.push_back(*element);
  }
  return elements;
}

/// Some keys may be given for each layer, which is as good as one value if they all agree.
template <class T>
std::optional<T> only(const std::vector<T>& elements, std::string_view key) {
  if (elements.empty()) return std::nullopt;
  if (std::ranges::adjacent_find(elements, std::not_equal_to()) != elements.end())
    throw Unsupported(fmt::format("the key {} holds several values, not one", quote(key)));
  return elements[0];
}

std::string part_suffix(std::int64_t number, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", number + 1, count);
}

}  // namespace

Gguf::Gguf(const Array& file, const std::string& path) {
  read(file);
  if (integer("split.count") > 1) join_parts(path);
}

void Gguf::read(const Array& file) {
  file_ = file;
  Cursor cursor(bytes_text(file));
  read_version(cursor);
  const auto tensor_count = cursor.next<std::uint64_t>();
  const auto key_count = cursor.next<std::uint64_t>();
  cursor.expect(key_count, min_key_bytes, "keys");
  for (std::uint64_t i = 0; i < key_count; ++i) {
    const std::string_view key = cursor.text();
    Elements value{cursor.next<std::uint32_t>(), 1};
    if (value.type == List) value = {cursor.next<std::uint32_t>(), cursor.next<std::uint64_t>()};
    if (value.type == List || value.type >= value_bytes.size())
      throw InvalidModel(fmt::format("the key {} has the unknown type {}", quote(key), value.type));
    cursor.expect(value.count, value_bytes[value.type], "values");
    const std::string_view start = cursor.rest();
    if (value.type != Text) cursor.take(value.count * value_bytes[value.type]);
    for (std::uint64_t j = 0; value.type == Text && j < value.count; ++j) cursor.text();
    value.bytes = start.substr(0, start.size() - cursor.rest().size());
    if (!values_.emplace(key, value).second)
      throw InvalidModel("there are two keys named " + quote(key));
  }

  cursor.expect(tensor_count, min_record_bytes, "tensors");
  std::vector<Record> records;
  for (std::uint64_t i = 0; i < tensor_count; ++i) records.push_back(read_record(cursor));
  const std::int64_t alignment = integer("general.alignment").value_or(32);
  if (alignment <= 0 || !std::has_single_bit<std::uint64_t>(alignment))
    throw InvalidModel(fmt::format("the alignment {} is no power of two", alignment));
  const std::size_t header = file.bytes() - cursor.rest().size();
  const std::size_t start =
      std::min((header + alignment - 1) / alignment * alignment, file.bytes());
  const Array data = bytes_at(file, start, file.bytes() - start);
  std::size_t total = 0;
  for (const Record& record : records) {
    StoredTensor tensor = with_context(
        [&] { return "tensor " + quote(record.name); },
        [&] {
          return tensor_at(data, record.offset, weight_type_numbered(record.type), record.shape);
        });
    total += tensor.bytes.bytes();
    if (total > data.bytes())
      throw InvalidModel("the tensors overlap, up to " + quote(record.name));
    add_tensor(tensors_, record.name, std::move(tensor));
  }
}

void Gguf::join_parts(const std::string& path) {
  const std::int64_t count = integer("split.count").value();
  const std::int64_t own = integer("split.no").value_or(0);
  const std::optional<std::int64_t> expected = integer("split.tensors.count");
  if (own < 0 || own >= count)
    throw InvalidModel(fmt::format("split.no is {}, but there are {} parts", own, count));
  const std::string suffix = part_suffix(own, count);
  if (!path.ends_with(suffix)) {
    throw InvalidModel(
        fmt::format("it is one of {} parts, so it must be a file whose name ends in "
                    "{}, with the others beside it",
                    count, suffix));
  }
  for (std::int64_t number = 0; number < count; ++number) {
    if (number == own) continue;
    const std::string name =
        path.substr(0, path.size() - suffix.size()) + part_suffix(number, count);
    if (std::error_code ignored; !std::filesystem::exists(name, ignored))
      throw InvalidModel(fmt::format("the part {} is missing", printable(name)));
    const auto join = [&] {
      Gguf part;
      part.read(map_file(name));
      if (part.integer("split.no") != number || part.integer("split.count") != count ||
          part.integer("split.tensors.count") != expected) {
        throw InvalidModel(fmt::format("it is not part {} of this model", number + 1));
      }
      for (const auto& [label, tensor] : part.tensors_) add_tensor(tensors_, label, tensor);
      // Only the first part has the model's keys.
      if (number == 0) std::tie(file_, values_) = std::pair(part.file_, std::move(part.values_));
    };
    with_context([&] { return printable(name); }, join);
  }
  if (expected && expected != std::ssize(tensors_)) {
    throw InvalidModel(fmt::format("the parts hold {} tensors, where {} are declared",
                                   tensors_.size(), *expected));
  }
}

std::vector<std::int64_t> Gguf::integers(std::string_view key) const {
  return elements_of<std::int64_t>(values_, key, "integers", std::mem_fn(&Cursor::integer));
}

std::vector<double> Gguf::numbers(std::string_view key) const {
  return elements_of<double>(values_, key, "numbers", std::mem_fn(&Cursor::number));
}

std::vector<std::string_view> Gguf::texts(std::string_view key) const {
  return elements_of<std::string_view>(values_, key, "text", [](Cursor& cursor, auto type) {
    return type == Text ? std::optional(cursor.text()) : std::nullopt;
  });
}

std::optional<std::int64_t> Gguf::integer(std::string_view key) const {
  return only(integers(key), key);
}

std::optional<double> Gguf::number(std::string_view key) const { return only(numbers(key), key); }

std::optional<std::string_view> Gguf::text(std::string_view key) const {
  return only(texts(key), key);
}

}  // namespace tw::language
