// The ways in which the files of language models store a tensor.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attrs.h"
#include "tilewright/array.h"

namespace tw {
class Term;
}

namespace tw::language {

struct PlaneSource;

/// A row of a tensor is a run of blocks, each of which holds `values` weights in `bytes` bytes.
struct WeightType {
  std::string_view name;
  int id;  ///< In GGUF.
  int values, bytes;
  DType element = DType::UInt8;         ///< A float type, where a block is one number.
  std::string_view encoding;            ///< None for `Float32`.
  std::span<const PlaneSource> planes;  ///< Where each lies in a block of several numbers.
};

/// Each throws `Unsupported`, with the type's name, if it is not in the table.
const WeightType& weight_type_numbered(std::int64_t id);
const WeightType& weight_type_named(std::string_view name);

struct StoredTensor {
  const WeightType* type = nullptr;
  Ints shape;  ///< Row-major, as PyTorch lists it.
  Array bytes;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// The tensor that starts at `offset` in `data`. Throws `InvalidModel` unless it fits there.
StoredTensor tensor_at(const Array& data, std::uint64_t offset, const WeightType& type, Ints shape);

/// A range of a file's bytes, which keeps the file alive.
Array bytes_at(const Array& file, std::size_t offset, std::size_t count);

/// The tensor's floats, or else its bytes, with one row for each row of weights.
Array stored_rows(const StoredTensor& tensor);

/// The `Float32` weights that such rows stand for. They stay as narrow in a library as they are.
Term decode_rows(const WeightType& type, const Term& rows);

}  // namespace tw::language
