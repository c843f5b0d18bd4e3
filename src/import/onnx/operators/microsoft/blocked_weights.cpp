// Products and lookups whose weights have a few bits each and a scale for each block. They are
// stated as `dequantize_blocks`, which `encode_weights` keeps narrow.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "graph/decode.h"
#include "import/composites.h"
#include "import/onnx/four_bits.h"
#include "import/onnx/operators/microsoft/microsoft.h"
#include "ops/ops.h"
#include "ops/products.h"
#include "ops/quantized.h"

namespace tw::onnx {
namespace {

/// Files have these tensors flat, or with an axis for the blocks.
Term as_matrix(const Term& x, const Expr& rows, const Expr& columns, const std::string& role) {
  const Expr count = product(x.shape());
  x.composer().require(count == rows * columns, role + " has {} elements but needs {} x {}",
                       {count, rows, columns});
  return reshape(x, {rows, columns});
}

/// The first `count` entries of each row of bytes.
Term unpack_first(const Term& bytes, int bits, const Expr& count) {
  return slice(unpack_bits(bytes, bits), -1, 0, count);
}

/// Inputs are widened only now, so that `encode_weights` finds the cast right before the scales.
Term widen(const Term& x) { return is_half(x.dtype()) ? cast(DType::Float32, x) : x; }

Term zero_points(Call& call, int bits, std::int64_t columns, std::int64_t blocks) {
  const Term given = call.optional_input(3);
  if (!given.defined()) return middle_level(call.composer, bits);
  if (is_float(given.dtype())) return widen(as_matrix(given, columns, blocks, "`zero_points`"));
  return unpack_first(as_matrix(given, columns, (blocks * bits + 7) / 8, "`zero_points`"), bits,
                      blocks);
}

/// The order of the depth in which each group is one block, if the groups are known to allow one.
std::optional<Array> order_by_group(Call& call, const Term& groups, std::int64_t block) {
  if (!groups.value().constant) return std::nullopt;
  const Ints group = call.fixed_integers(groups, "`g_idx`");
  const Array result(DType::Int64, {std::ssize(group)});
  const std::span order(result.data<std::int64_t>(), group.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t k) { return group[k]; });
  for (std::int64_t k = 0; k < std::ssize(order); ++k) {
    if (group[order[k]] != k / block) return std::nullopt;
  }
  return result;
}

Term input_of_depth(Call& call, std::int64_t depth) {
  const Term a = widen(call.input(0));
  return shaped(a, replaced(a.shape(), resolve_axis(-1, a.rank()), depth), "A");
}

Terms matmul_n_bits(Call& call) {
  expect_default(call, "weight_prepacked", 0);
  const int bits = bits_of(call, "bits");
  const std::int64_t depth = call.positive("K");
  const std::int64_t columns = call.positive("N");
  std::int64_t block = call.positive("block_size");
  const std::int64_t blocks = (depth + block - 1) / block;
  if (block * bits % 8 != 0) throw InvalidModel("a block does not fill whole bytes");

  Term a = input_of_depth(call, depth);
  Term levels =
      unpack_first(as_matrix(call.input(1), columns, blocks * block * bits / 8, "B"), bits, depth);
  Term scales = widen(as_matrix(call.input(2), columns, blocks, "`scales`"));
  Term zeros = zero_points(call, bits, columns, blocks);
  if (const Term given = call.optional_input(4); given.defined()) {
    const Term groups = slice(ranked(given, 1, "`g_idx`"), 0, 0, depth);
    if (const std::optional<Array> order = order_by_group(call, groups, block)) {
      const Term indices = call.composer.constant(*order);
      a = gather(a, indices, -1);
      levels = gather(levels, indices, 1);
    } else {
      scales = gather(scales, groups, 1);
      zeros = zeros.rank() == 0 ? zeros : gather(zeros, groups, 1);
      block = 1;
    }
  }
  const Term weights = transpose(dequantize_blocks(levels, scales, zeros, 1, block), {1, 0});
  // This level permits rounding A to 8 bits by blocks. No level demands any rounding.
  const OpRef& op = call.integer("accuracy_level", 0) == 4 ? rounding_matmul() : find_op("matmul");
  const Term y = with_matrices(a, weights, [&](const Term& left, const Term& right) {
    return call.composer.apply(op, {left, right})[0];
  });
  call.widen_inputs();
  return {add_to_rows(y, call.optional_input(5))};
}

/// The weights of bitsandbytes. A byte's high half comes first, and blocks run on from row to row.
Terms matmul_four_bit_floats(Call& call) {
  call.ignore("training_mode");
  expect_default(call, "transB", 1);  // The other form is for gradients.
  const std::int64_t depth = call.positive("K");
  const std::int64_t columns = call.positive("N");
  const std::int64_t block = call.positive("block_size");
  const std::int64_t kind = call.integer("quant_type");
  if (kind != 0 && kind != 1) throw InvalidModel("\"quant_type\" must be 0 or 1");
  const std::int64_t count = depth * columns;
  const Term pairs = flip(unpack_bits(as_matrix(call.input(1), (count + 1) / 2, 1, "B"), 4), 1);
  const Term levels = reshape(slice(flatten(pairs), 0, 0, count), {columns, depth});

  const std::int64_t run = std::gcd(depth, block);
  const Term peaks = as_matrix(call.input(2), (count + block - 1) / block, 1, "`absmax`");
  const Term by_run = flatten(expand(peaks, replaced(peaks.shape(), 1, block / run)));
  const Term scales = reshape(slice(by_run, 0, 0, count / run), {columns, depth / run});
  const Term weights = call.composer.apply(
      decode_op(), {levels, scales},
      {{"encoding", kind == 0 ? "bnb_fp4" : "bnb_nf4"}, {"blocks", Ints{1, 1, 1, run}}})[0];
  return {matmul(input_of_depth(call, depth), transpose(weights, {1, 0}))};
}

Terms gather_blocks(Call& call) {
  const int bits = bits_of(call, "bits");
  const Term data = call.input(0);
  const Term scales = ranked(call.input(2), data.rank(), "`scales`");
  const bool is_packed = !call.flag(is_unpacked);
  Term zeros = call.optional_input(3);
  if (!zeros.defined()) {
    zeros = is_packed ? middle_level(call.composer, bits) : call.composer.scalar(data.dtype(), 0);
  } else if (is_packed) {
    zeros = unpack_first(zeros, bits, scales.size(-1));
  }
  const Term table =
      dequantize_blocks(is_packed ? unpack_bits(data, bits) : data, widen(scales), zeros,
                        call.integer("quantize_axis", 1), call.positive("block_size", 128));

  // An index that is out of range gives zeros.
  const int axis = resolve_axis(call.integer("gather_axis", 0), table.rank());
  const Term indices = call.input(1);
  const Term in_range = (indices >= -table.size(axis)) & (indices < table.size(axis));
  const Term rows = gather(table, where(in_range, indices, 0), axis);
  const Shape spread = joined(indices.shape(), Shape(table.rank() - axis - 1, 1));
  return {cast(scales.dtype(), where(reshape(in_range, spread), rows, 0))};
}

/// Gives the result the type of the first input.
Converter rounded_once(Terms (*convert)(Call&)) {
  return [convert](Call& call) {
    const DType type = call.input(0).dtype();
    return Terms{cast(type, convert(call)[0])};
  };
}

}  // namespace

int bits_of(Call& call, std::string_view name, int fallback) {
  const std::int64_t bits = call.integer(name, fallback);
  if (bits == 2 || bits == 4 || bits == 8) return static_cast<int>(bits);
  throw Unsupported(fmt::format("\"{}\" is {}, but only 2, 4 and 8 are supported", name, bits));
}

Term middle_level(Composer& composer, int bits) {
  return composer.scalar(DType::UInt8, 1 << (bits - 1));
}

Operators blocked_weight_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", gather_blocks, "Integer data."},
      {"com.microsoft.MatMulBnb4", rounded_once(matmul_four_bit_floats)},
      {"com.microsoft.MatMulNBits", rounded_once(matmul_n_bits), "2, 4 or 8 bits."},
  };
}

}  // namespace tw::onnx
