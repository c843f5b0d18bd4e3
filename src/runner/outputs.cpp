#include "runner/outputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runner/elements.h"
#include "runner/npy.h"
#include "runner/table.h"
#include "runner/zip.h"
#include "support/distinct_names.h"
#include "support/dtype.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runner {
namespace {

// A `long double` holds every element of every type exactly.
using Exact = long double;

std::string element_text(const Array& array, std::int64_t index) {
  const Exact value = element<Exact>(array, index);
  if (is_float(array.dtype())) return fmt::format("{:.6g}", static_cast<double>(value));
  if (array.dtype() == DType::Bool) return value != 0 ? "true" : "false";
  return value < 0 ? std::to_string(static_cast<std::int64_t>(value))
                   : std::to_string(static_cast<std::uint64_t>(value));
}

std::string coordinates(std::vector<std::int64_t> shape, std::int64_t index) {
  for (auto size = shape.rbegin(); size != shape.rend(); ++size)
    index /= std::exchange(*size, index % *size);
  return shape_text(shape);
}

}  // namespace

std::string output_heading(const std::string& name, const Array& array) {
  return fmt::format("{} {} {}\n", printable(name), dtype_name(array.dtype()),
                     shape_text(array.shape()));
}

std::string preview(const Array& array) {
  constexpr std::int64_t at_each_end = 5;
  std::string line;
  for (std::int64_t i = 0; i < array.size(); ++i) {
    if (i == at_each_end && array.size() > 2 * at_each_end) {
      line += "  ...";
      i = array.size() - at_each_end;
    }
    line += "  " + element_text(array, i);
  }
  return line.empty() ? line : line + '\n';
}

std::string top_elements(const Array& array, int count) {
  if (array.size() == 0) return "";
  std::int64_t length = 1;
  for (const std::int64_t size : array.shape()) length = size > 1 ? size : length;
  const auto rank = [&](std::int64_t index) {
    const Exact value = element<Exact>(array, index);
    return std::tuple(std::isnan(value), std::isnan(value) ? 0 : value, -index);
  };
  std::vector<Row> rows;
  std::vector<std::int64_t> order(length);
  for (std::int64_t start = 0; start < array.size(); start += length) {
    std::iota(order.begin(), order.end(), start);
    const std::span best = std::span(order).first(std::min<std::int64_t>(count, length));
    std::ranges::partial_sort(order, order.begin() + std::ssize(best), std::greater(), rank);
    for (const std::int64_t index : best) {
      const bool one_row = length == array.size();
      rows.push_back({"", one_row ? std::to_string(index) : coordinates(array.shape(), index),
                      element_text(array, index)});
    }
  }
  return format_table(rows, "<><");
}

std::vector<Array> output_file(const std::string& path, std::span<const TensorInfo> outputs,
                               std::span<const Array> arrays) {
  if (path.ends_with(".npy")) {
    if (arrays.size() == 1) return npy_pieces(arrays[0]);
    throw InvalidInput(fmt::format(
        "{} can hold one array, but the model gives {}; write a .npz file", path, arrays.size()));
  }
  std::vector<ZipEntry> entries;
  for (const std::string& name : distinct_names(outputs)) {
    entries.push_back({name + ".npy", npy_pieces(arrays[entries.size()])});
  }
  return zip_pieces(entries);
}

}  // namespace tw::runner
