#include "import/onnx/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "graph/graph.h"
#include "ir/scalar.h"
#include "support/check.h"
#include "support/files.h"
#include "support/parse_number.h"
#include "support/text.h"

namespace tw::onnx {
namespace {

namespace fs = std::filesystem;

/// Every element of a sparse tensor is stored, so a few bytes of the file may ask for this many.
constexpr std::int64_t max_sparse_size = std::int64_t{1} << 28;

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

// By their numbers in the file.
constexpr std::array<ElementType, 27> element_types{{
    {"undefined"},
    {"", DType::Float32},
    {"", DType::UInt8},
    {"", DType::Int8},
    {"", DType::UInt16},
    {"", DType::Int16},
    {"", DType::Int32},
    {"", DType::Int64},
    {"string"},
    {"", DType::Bool},
    {"", DType::Float16},
    {"", DType::Float64},
    {"", DType::UInt32},
    {"", DType::UInt64},
    {"complex64"},
    {"complex128"},
    {"", DType::BFloat16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
}};

constexpr std::int64_t uint4_code = 21;
constexpr std::int64_t int4_code = 22;

bool is_listed(std::int64_t code) { return code >= 0 && code < std::ssize(element_types); }

std::int64_t element_count(const Ints& shape) {
  double bound = 1;
  for (const std::int64_t size : shape) bound *= size < 0 ? 1e30 : std::max<double>(size, 1);
  if (shape.size() > max_rank || bound > static_cast<double>(max_size)) {
    throw InvalidModel(
        "the shape " +
        shape_text(std::span(shape).first(std::min<std::size_t>(shape.size(), max_rank + 1))) +
        " is impossible or too large to allocate");
  }
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// Views `bytes` if they are aligned and `owner` keeps them alive, and otherwise copies them.
Array from_bytes(DType type, const Ints& shape, std::string_view bytes,
                 const std::shared_ptr<const void>& owner, Spill& spill) {
  const std::size_t needed = element_count(shape) * size_of(type);
  if (bytes.size() != needed) {
    throw InvalidModel(fmt::format("it has {} bytes of data, but {}{} takes {}", bytes.size(),
                                   dtype_name(type), shape_text(shape), needed));
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type) == 0;
  if (owner && aligned && needed != 0 && type != DType::Bool) {
    return {type, shape, const_cast<char*>(bytes.data()), owner};
  }
  Array array = spill.allocate(type, shape);
  std::ranges::transform(bytes.substr(0, type == DType::Bool ? needed : 0), array.data<char>(),
                         [](char byte) { return byte != 0; });
  if (type != DType::Bool && needed != 0) std::memcpy(array.data(), bytes.data(), needed);
  return array;
}

std::uint64_t parse_count(std::string_view text) {
  if (const auto count = parse_number<std::uint64_t>(text)) return *count;
  throw InvalidModel(fmt::format("{} is not an offset or a length", quote(text)));
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

DType element_type(std::int64_t code) {
  if (!is_listed(code)) throw Unsupported(fmt::format("the element type {} is unknown", code));
  const ElementType& type = element_types[code];
  if (!type.dtype)
    throw Unsupported(fmt::format("the element type {} is not supported", type.name));
  return *type.dtype;
}

const Array& TensorProto::elements() const {
  if (!array)
    with_context([&] { return "tensor " + quote(name); }, [&] { element_type(type_code); });
  return *array;
}

const Array* TensorProto::initializer() const {
  if (array) return &*array;
  return nibbles ? &*nibbles : nullptr;
}

struct TensorReader::Fields {
  Ints shape;
  std::optional<std::string_view> raw;
  std::string reals;  ///< The bytes of `float_data` or `double_data`.
  Ints integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

TensorProto TensorReader::read(Message message) {
  TensorProto tensor;
  Fields fields;
  const auto append = [&](auto value) {
    fields.reals.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  while (message.next()) {
    switch (message.tag_and_type()) {
      case number_field(1):
      case bytes_field(1): read_integers(message, fields.shape); break;
      case number_field(2): tensor.type_code = message.get_int64(); break;
      case float_field(4): append(message.get_fixed32()); break;
      case double_field(10): append(message.get_fixed64()); break;
      case bytes_field(4):
      case bytes_field(10): fields.reals += read_text(message); break;
      case number_field(5):
      case bytes_field(5):
      case number_field(7):
      case bytes_field(7):
      case number_field(11):
      case bytes_field(11): read_integers(message, fields.integers); break;
      case bytes_field(8): tensor.name = read_text(message); break;
      case bytes_field(9): fields.raw = read_text(message); break;
      case bytes_field(13): {
        std::array<std::string_view, 2> entry;
        for (Message pair = message.get_message(); pair.next();) {
          if (pair.tag_and_type() == bytes_field(1) || pair.tag_and_type() == bytes_field(2)) {
            const std::size_t position = pair.tag() - 1;
            entry[position] = read_text(pair);
          } else {
            pair.skip();
          }
        }
        fields.external[entry[0]] = entry[1];
        break;
      }
      case number_field(14): fields.is_external = message.get_int64() == 1; break;
      default: message.skip();
    }
  }
  if (is_listed(tensor.type_code) && element_types[tensor.type_code].dtype) {
    tensor.array = with_context([&] { return "tensor " + quote(tensor.name); },
                                [&] { return decode(fields, element_type(tensor.type_code)); });
  } else if (tensor.type_code == uint4_code || tensor.type_code == int4_code) {
    tensor.nibbles =
        with_context([&] { return "tensor " + quote(tensor.name); },
                     [&] { return decode_nibbles(fields, tensor.type_code == int4_code); });
  }
  return tensor;
}

Array TensorReader::decode(const Fields& fields, DType type) {
  if (fields.is_external) return read_external(fields, type);
  if (fields.raw && fields.reals.empty() && fields.integers.empty()) {
    return from_bytes(type, fields.shape, *fields.raw, source_.owner, spill_);
  }
  if (is_float(type) && !is_half(type))
    return from_bytes(type, fields.shape, fields.reals, {}, spill_);
  // Narrow types, and the bits of 16-bit floats, sit in the low bytes of integers.
  std::string bytes;
  for (std::int64_t value : fields.integers) {
    if (type == DType::Bool) value = value != 0 ? 1 : 0;
    bytes.append(reinterpret_cast<const char*>(&value), size_of(type));
  }
  return from_bytes(type, fields.shape, bytes, {}, spill_);
}

/// A byte holds two neighbours, the first in its low bits.
Array TensorReader::decode_nibbles(Fields fields, bool has_sign) {
  const std::int64_t count = element_count(fields.shape);
  const Ints shape = std::exchange(fields.shape, {(count + 1) / 2});
  const Array packed = decode(fields, DType::UInt8);
  const Array result = spill_.allocate(has_sign ? DType::Int8 : DType::UInt8, shape);
  const std::uint8_t* from = packed.data<std::uint8_t>();
  auto* to = result.data<std::int8_t>();
  const int sign = has_sign ? 8 : 0;
  for (std::int64_t i = 0; i < count; ++i)
    to[i] = static_cast<std::int8_t>((((from[i / 2] >> (i % 2 * 4)) & 15) ^ sign) - sign);
  return result;
}

/// In a Hugging Face cache the model and its data are both links into one folder of blobs.
fs::path TensorReader::locate(std::string_view location) const {
  if (source_.path.empty()) {
    throw InvalidModel("its external data " + quote(location) +
                       " can only be found beside a model's file; give the model's path");
  }
  const fs::path relative(location);
  if (location.empty() || location.find('\0') != std::string_view::npos || relative.is_absolute() ||
      std::ranges::find(relative, "..") != relative.end()) {
    throw InvalidModel("its external data " + quote(location) + " is outside the model's folder");
  }
  std::error_code error;
  const fs::path given = fs::canonical(fs::absolute(source_.path, error).parent_path(), error);
  const fs::path resolved = fs::canonical(source_.path, error).parent_path();
  for (const fs::path& folder : {given, resolved}) {
    const fs::path file = fs::canonical(folder / relative, error);
    if (error || folder.empty()) continue;
    if (!is_within(file, given) && (resolved.empty() || !is_within(file, resolved))) {
      throw InvalidModel("its external data " + quote(location) +
                         " leads outside the model's folder");
    }
    if (fs::is_regular_file(file, error)) return folder / relative;
  }
  throw InvalidModel(fmt::format("its external data {} is missing; put that file in {}",
                                 quote(location), printable(given.string())));
}

Array TensorReader::read_external(const Fields& fields, DType type) {
  const auto entry = [&](std::string_view key) {
    const auto found = fields.external.find(key);
    return found == fields.external.end() ? std::string_view() : found->second;
  };
  const std::string_view location = entry("location");
  std::shared_ptr<const Array>& file = files_[location];
  if (!file) file = std::make_shared<const Array>(map_file(locate(location).string()));
  const std::string_view bytes = bytes_text(*file);
  const std::uint64_t offset = entry("offset").empty() ? 0 : parse_count(entry("offset"));
  std::uint64_t length = entry("length").empty() ? 0 : parse_count(entry("length"));
  if (length == 0) length = element_count(fields.shape) * size_of(type);
  if (bytes.starts_with("version https://git-lfs")) {
    throw InvalidModel("its external data " + quote(location) +
                       " is a Git LFS pointer; run `git lfs pull`");
  }
  if (offset > bytes.size() || length > bytes.size() - offset) {
    throw InvalidModel(fmt::format(
        "its external data {} is truncated: it has {} bytes, and {} are needed from offset {}",
        quote(location), bytes.size(), length, offset));
  }
  return from_bytes(type, fields.shape, bytes.substr(offset, length), file, spill_);
}

TensorProto TensorReader::read_sparse(Message message) {
  TensorProto values;
  TensorProto positions;
  Ints shape;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case bytes_field(1): values = read(message.get_message()); break;
      case bytes_field(2): positions = read(message.get_message()); break;
      case number_field(3):
      case bytes_field(3): read_integers(message, shape); break;
      default: message.skip();
    }
  }
  if (!values.array) return values;
  const Array& given = *values.array;
  const std::string what = "the sparse tensor " + quote(values.name);
  if (element_count(shape) > max_sparse_size) throw Unsupported(what + " has over 2^28 elements");
  const Array dense(given.dtype(), shape);
  std::fill_n(dense.data(), dense.bytes(), std::byte{0});

  // Each value has one row-major position, or one coordinate for each axis.
  const Array indices = positions.array.value_or(Array(DType::Int64, {0}));
  const Ints extents = indices.shape().size() == 2 ? shape : Ints{dense.size()};
  if (!is_integer(indices.dtype()) || indices.size() != given.size() * std::ssize(extents)) {
    throw InvalidModel(what + " has indices that do not match its values");
  }
  for (std::int64_t i = 0, next = 0; i < given.size(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      const std::int64_t index = read_scalar(indices.dtype(), indices.data(), next++).integer;
      if (index < 0 || index >= extent) throw InvalidModel(what + " has an index out of range");
      position = position * extent + index;
    }
    write_scalar(dense.dtype(), dense.data(), position,
                 read_scalar(given.dtype(), given.data(), i));
  }
  values.array = dense;
  return values;
}

}  // namespace tw::onnx
