#include "runner/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>
#include <utility>

#include "runner/zip.h"
#include "support/check.h"
#include "support/dtype.h"
#include "support/files.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw::runner {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_rank = 64;

/// The type's code without a byte order. ml_dtypes saves bfloat16 as two opaque bytes.
std::string type_code(DType type) {
  if (type == DType::Bool) return "b1";
  if (type == DType::BFloat16) return "V2";
  return fmt::format("{}{}", is_float(type) ? 'f' : is_signed(type) ? 'i' : 'u', size_of(type));
}

DType element_type(std::string_view description) {
  const std::string_view code = description.substr(description.find_first_of("<>=|") == 0 ? 1 : 0);
  for (int i = 0; i <= static_cast<int>(DType::Float64); ++i) {
    if (type_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  throw InvalidInput("the array's type " + quote(description) +
                     " is not a boolean, an integer or a float of at most 64 bits");
}

/// Reads the Python dictionary that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text) {}

  /// The view has no data yet, and has strides of 0 if it is column-major.
  StridedView parse() {
    std::optional<std::string_view> description;
    std::optional<std::vector<std::int64_t>> shape;
    std::optional<bool> column_major;
    expect("{");
    items("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) throw InvalidInput("the array holds records, not numbers");
        description = string();
      } else if (key == "shape") {
        shape = sizes();
      } else if (key == "fortran_order") {
        column_major = accept("True");
        if (!*column_major) expect("False");
      }
    });
    if (!description || !shape || !column_major) malformed();
    StridedView view{element_type(*description), *shape};
    view.strides.resize(*column_major ? shape->size() : 0);
    view.big_endian = description->starts_with('>');
    return view;
  }

 private:
  [[noreturn]] static void malformed() { throw InvalidInput("the .npy header is malformed"); }

  bool accept(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  template <class Item>
  void items(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char* mark = accept("'") ? "'" : "\"";
    if (*mark == '"') expect(mark);
    const std::string_view result = text_.substr(0, text_.find(mark));
    text_.remove_prefix(result.size());
    expect(mark);
    return result;
  }

  std::vector<std::int64_t> sizes() {
    std::vector<std::int64_t> shape;
    expect("(");
    items(")", [&] {
      const auto [end, error] = std::from_chars(text_.begin(), text_.end(), shape.emplace_back());
      if (error != std::errc() || shape.size() > max_rank) malformed();
      text_.remove_prefix(end - text_.begin());
      accept("L");  // Python 2 wrote this after a long integer.
    });
    return shape;
  }

  std::string_view text_;
};

[[noreturn]] void reject_kind(std::string_view file, std::string_view wanted) {
  if (file.empty()) throw InvalidInput("the file is empty");
  const bool is_npy = file.starts_with(magic);
  if (is_npy || is_zip(file)) {
    throw InvalidInput(is_npy
                           ? "this is a .npy file, not a .npz archive; give it as --input NAME=FILE"
                           : "this is a .npz archive, not a .npy file; give it as --inputs FILE");
  }
  throw InvalidInput(fmt::format("this is not a {} file; write one with numpy.{}", wanted,
                                 wanted == ".npy" ? "save" : "savez"));
}

}  // namespace

Array parse_npy(const Array& bytes) {
  std::string_view rest = bytes_text(bytes);
  if (!rest.starts_with(magic)) reject_kind(rest, ".npy");
  const auto take = [&](std::size_t count) {
    if (count > rest.size()) {
      throw InvalidInput(
          fmt::format("the array is truncated: {} bytes are missing", count - rest.size()));
    }
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3) {
    throw InvalidInput(fmt::format("version {} of the .npy format is not supported", version));
  }
  StridedView view = HeaderParser(take(little_endian(take(version == 1 ? 2 : 4)))).parse();
  view.data = const_cast<char*>(take(Array(view.dtype, view.shape, nullptr).bytes()).data());
  view.owner = std::make_shared<Array>(bytes);
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    view.strides[axis] =
        axis == 0 ? size_of(view.dtype) : view.strides[axis - 1] * view.shape[axis - 1];
  }
  return to_dense(view);
}

NamedArrays parse_npz(const Array& bytes) {
  if (!is_zip(bytes_text(bytes))) reject_kind(bytes_text(bytes), ".npz");
  NamedArrays arrays;
  for (const ZipEntry& entry : parse_zip(bytes)) {
    const std::string name =
        entry.name.substr(0, entry.name.size() - (entry.name.ends_with(".npy") ? 4 : 0));
    const Array array =
        with_context([&] { return quote(name); }, [&] { return parse_npy(entry.pieces[0]); });
    if (!arrays.emplace(name, array).second)
      throw InvalidInput("two arrays are named " + quote(name));
  }
  return arrays;
}

Array read_npy(const std::string& path) {
  const Array bytes = map_file(path);
  return with_context([&] { return path; }, [&] { return parse_npy(bytes); });
}

NamedArrays read_npz(const std::string& path) {
  const Array bytes = map_file(path);
  return with_context([&] { return path; }, [&] { return parse_npz(bytes); });
}

std::vector<Array> npy_pieces(const Array& array) {
  if (array.shape().size() > max_rank) {
    throw Unsupported(fmt::format("a .npy file holds at most {} axes", max_rank));
  }
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}",
                                   type_code(array.dtype()), fmt::join(array.shape(), ", "),
                                   array.shape().size() == 1 ? "," : "");
  // The format pads the header so that the elements start at a multiple of 64 bytes.
  const std::size_t before = magic.size() + 4;
  header.resize((before + header.size()) / 64 * 64 + 63 - before, ' ');
  header += '\n';
  return {text_bytes(std::string(magic) + little_endian(1, 2) + little_endian(header.size(), 2) +
                     header),
          array};
}

}  // namespace tw::runner
