#include "codegen/llvm/tables.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <vector>

#include "codegen/llvm/lanes.h"

namespace tw {
namespace {

namespace in = llvm::Intrinsic;
using Builder = llvm::IRBuilder<>;
using llvm::Value;

/// With more of a table in registers, a gather is as quick.
constexpr std::int64_t max_vectors = 4;

/// `count` lanes from `first` on, starting over at the end of the vector.
Value* lanes_from(Builder& b, Value* vector, int first, int count) {
  std::vector<int> places(count);
  for (int lane = 0; lane < count; ++lane) places[lane] = (first + lane) % count_lanes(vector);
  return b.CreateShuffleVector(vector, places);
}

Value* entries(Builder& b, Value* table, int first, int count) {
  return b.CreateAlignedLoad(llvm::FixedVectorType::get(b.getInt8Ty(), count),
                             b.CreateConstGEP1_64(b.getInt8Ty(), table, first), llvm::Align(1));
}

/// For 64 lanes. One instruction picks among 128 entries.
Value* by_permutes(Builder& b, Value* table, Value* x) {
  const auto half = [&](int first) {
    return b.CreateIntrinsic(x->getType(), in::x86_avx512_vpermi2var_qi_512,
                             {entries(b, table, first, 64), x, entries(b, table, first + 64, 64)});
  };
  Value* low = half(0);
  Value* high = half(128);
  return b.CreateSelect(b.CreateIsNeg(x), high, low);
}

/// For 16 lanes. `pshufb` picks by the low four bits, and gives zero where the top bit is set. That
/// leaves eight candidates, among which the other three bits decide.
Value* by_shuffles(Builder& b, Value* table, Value* x, int width) {
  const in::ID shuffle = width == 64   ? in::x86_avx512_pshuf_b_512
                         : width == 32 ? in::x86_avx2_pshuf_b
                                       : in::x86_ssse3_pshuf_b_128;
  Value* wide = lanes_from(b, x, 0, width);
  const auto pick = [&](int first, Value* at) {
    return b.CreateIntrinsic(at->getType(), shuffle, {entries(b, table, first, width), at});
  };
  std::vector<Value*> parts;
  for (int first = 0; first < 128; first += width) {
    Value* low = pick(first, wide);
    parts.push_back(b.CreateOr(low, pick(first + 128, b.CreateXor(wide, 128))));
  }
  Value* candidates = llvm::concatenateVectors(b, parts);
  for (int bit = 64; bit >= 16; bit /= 2) {
    Value* is_set = b.CreateIsNotNull(b.CreateAnd(lanes_from(b, x, 0, bit), bit));
    Value* low = lanes_from(b, candidates, 0, bit);
    candidates = b.CreateSelect(is_set, lanes_from(b, candidates, bit, bit), low);
  }
  return candidates;
}

/// For 16 lanes. `tbx` picks among 64 entries, and leaves the lanes alone that point beyond them.
Value* by_extensions(Builder& b, Value* table, Value* x) {
  Value* result = x;
  for (int first = 0; first < 256; first += 64) {
    std::vector<Value*> operands{result};
    for (int at = first; at < first + 64; at += 16) operands.push_back(entries(b, table, at, 16));
    operands.push_back(b.CreateXor(x, first));
    result = b.CreateIntrinsic(x->getType(), in::aarch64_neon_tbx4, operands);
  }
  return result;
}

}  // namespace

Value* emit_look_up(Builder& b, Value* table, Value* indices, const Target& target) {
  if (!target.is_arm() && !target.has("ssse3")) return nullptr;
  const bool permutes = target.has("avx512vbmi");
  const int width = target.has("avx512bw") ? 64 : target.has("avx2") ? 32 : 16;
  const int step = permutes ? 64 : 16;
  std::vector<Value*> parts;
  for (int first = 0; first < count_lanes(indices); first += step) {
    Value* x = lanes_from(b, indices, first, step);
    parts.push_back(permutes          ? by_permutes(b, table, x)
                    : target.is_arm() ? by_extensions(b, table, x)
                                      : by_shuffles(b, table, x, width));
  }
  Value* all = parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts);
  return lanes_from(b, all, 0, count_lanes(indices));
}

Value* emit_pick(Builder& b, llvm::Type* element, Value* table, std::int64_t count, Value* places,
                 const Target& target) {
  const int width = target.has("avx512f") ? 16 : 8;
  if (!target.has("avx2") || element->getScalarSizeInBits() != 32 || count > max_vectors * width)
    return nullptr;
  // A short table is repeated, and the last vector of a long one overlaps the one before.
  const int each = static_cast<int>(std::min<std::int64_t>(count, width));
  const in::ID permute = width == 16 ? in::x86_avx512_permvar_si_512 : in::x86_avx2_permd;
  std::vector<Value*> parts;
  for (int lane = 0; lane < count_lanes(places); lane += width) {
    Value* x = lanes_from(b, places, lane, width);
    const auto number = [&](std::int64_t n) { return llvm::ConstantInt::get(x->getType(), n); };
    Value* result = nullptr;
    for (std::int64_t next = 0; next < count; next += width) {
      const std::int64_t first = std::min(next, count - each);
      Value* run = b.CreateAlignedLoad(llvm::FixedVectorType::get(b.getInt32Ty(), each),
                                       b.CreateConstGEP1_64(element, table, first), llvm::Align(4));
      Value* picked = b.CreateIntrinsic(
          x->getType(), permute,
          {lanes_from(b, run, 0, width), first % width == 0 ? x : b.CreateSub(x, number(first))});
      result =
          next == 0 ? picked : b.CreateSelect(b.CreateICmpSLT(x, number(next)), result, picked);
    }
    parts.push_back(result);
  }
  Value* all = parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts);
  return b.CreateBitCast(lanes_from(b, all, 0, count_lanes(places)),
                         places->getType()->getWithNewType(element));
}

}  // namespace tw
