// Every sequence here is exact. `pmaddubsw` saturates, so only `DotSmallBytes` may use it.
#include "codegen/llvm/products.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "codegen/llvm/lanes.h"

namespace tw {
namespace {

namespace in = llvm::Intrinsic;
using Builder = llvm::IRBuilder<>;
using llvm::Value;

// For 128, 256 and 512 bits.
constexpr std::array vnni_bytes{in::x86_avx512_vpdpbusd_128, in::x86_avx512_vpdpbusd_256,
                                in::x86_avx512_vpdpbusd_512};
constexpr std::array vnni_pairs{in::x86_avx512_vpdpwssd_128, in::x86_avx512_vpdpwssd_256,
                                in::x86_avx512_vpdpwssd_512};
constexpr std::array plain_pairs{in::x86_sse2_pmadd_wd, in::x86_avx2_pmadd_wd,
                                 in::x86_avx512_pmaddw_d_512};
constexpr std::array plain_bytes{in::x86_ssse3_pmadd_ub_sw_128, in::x86_avx2_pmadd_ub_sw,
                                 in::x86_avx512_pmaddubs_w_512};

/// The same bits, as a vector of integers of another width.
Value* regrouped(Builder& b, Value* words, int bits) {
  return b.CreateBitCast(
      words, llvm::FixedVectorType::get(b.getIntNTy(bits), count_lanes(words) * 32 / bits));
}

/// `count` lanes from `first` on. Those past the end repeat the last.
Value* lanes_from(Builder& b, Value* vector, int first, int count) {
  if (first == 0 && count == count_lanes(vector)) return vector;
  std::vector<int> places(count);
  for (int lane = 0; lane < count; ++lane) {
    places[lane] = std::min(first + lane, count_lanes(vector) - 1);
  }
  return b.CreateShuffleVector(vector, places);
}

Value* dot_by_shifts(Builder& b, Math function, Value* x, Value* y) {
  const int bits = function == Math::DotPairs ? 16 : 8;
  Value* total = llvm::Constant::getNullValue(x->getType());
  for (int above = 0; above < 32; above += bits) {
    Value* left = b.CreateShl(x, above);
    left = function == Math::DotPairs || function == Math::DotBytes ? b.CreateAShr(left, 32 - bits)
                                                                    : b.CreateLShr(left, 32 - bits);
    total = b.CreateAdd(total, b.CreateMul(left, b.CreateAShr(b.CreateShl(y, above), 32 - bits)));
  }
  return total;
}

/// On exactly one register of 4, 8 or 16 lanes. Null if the target has no instruction for it.
Value* dot_in_register(Builder& b, Math function, Value* x, Value* y, const Target& target) {
  llvm::Type* type = x->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  if (target.is_arm()) {
    if (function != Math::DotBytes || !target.has("dotprod")) return nullptr;
    return b.CreateIntrinsic(type, in::aarch64_neon_sdot,
                             {zero, regrouped(b, x, 8), regrouped(b, y, 8)});
  }
  const int size = std::countr_zero(static_cast<unsigned>(count_lanes(x) / 4));
  const bool has_vnni = (target.has("avx512vnni") && (size == 2 || target.has("avx512vl"))) ||
                        (target.has("avxvnni") && size < 2);
  if (function == Math::DotBytes || (function == Math::DotMixedBytes && !has_vnni)) return nullptr;
  if (has_vnni) {
    return b.CreateIntrinsic(type, (function == Math::DotPairs ? vnni_pairs : vnni_bytes)[size],
                             {zero, x, y});
  }
  if (function == Math::DotPairs) {
    return b.CreateIntrinsic(type, plain_pairs[size], {regrouped(b, x, 16), regrouped(b, y, 16)});
  }
  if (!target.has("ssse3")) return nullptr;
  llvm::Type* halves = llvm::FixedVectorType::get(b.getInt16Ty(), 2 * count_lanes(x));
  Value* pairs =
      b.CreateIntrinsic(halves, plain_bytes[size], {regrouped(b, x, 8), regrouped(b, y, 8)});
  return b.CreateIntrinsic(type, plain_pairs[size], {pairs, llvm::ConstantInt::get(halves, 1)});
}

Value* dot(Builder& b, Math function, Value* x, Value* y, const Target& target) {
  const int lanes = count_lanes(x);
  if (lanes == 0) return dot_by_shifts(b, function, x, y);
  const int widest = target.has("avx512bw") ? 16 : target.has("avx2") ? 8 : 4;
  const int width = std::clamp(static_cast<int>(std::bit_ceil<unsigned>(lanes)), 4, widest);
  std::vector<Value*> parts;
  for (int first = 0; first < lanes; first += width) {
    parts.push_back(dot_in_register(b, function, lanes_from(b, x, first, width),
                                    lanes_from(b, y, first, width), target));
    if (parts.back() == nullptr) return dot_by_shifts(b, function, x, y);
  }
  return lanes_from(b, llvm::concatenateVectors(b, parts), 0, lanes);
}

Value* scale_by_fraction(Builder& b, Value* x, Value* y, const Target& target) {
  const auto rounded = [&](Value* first, Value* second) {
    return b.CreateAdd(b.CreateMul(first, second),
                       llvm::ConstantInt::get(first->getType(), 1 << 30));
  };
  const int lanes = count_lanes(x);
  if (lanes < 2 || target.is_arm()) {
    llvm::Type* wide = x->getType()->getWithNewBitWidth(64);
    return b.CreateTrunc(b.CreateLShr(rounded(b.CreateSExt(x, wide), b.CreateSExt(y, wide)), 31),
                         x->getType());
  }
  // LLVM would take any other number of lanes apart.
  if (const int whole = static_cast<int>(std::bit_ceil<unsigned>(lanes)); whole != lanes) {
    x = lanes_from(b, x, 0, whole);
    y = lanes_from(b, y, 0, whole);
    return lanes_from(b, scale_by_fraction(b, x, y, target), 0, lanes);
  }
  // x86 multiplies the low half of each 64 bits, so even and odd lanes can stay where they are.
  const auto even = [&](Value* v) {
    return b.CreateAShr(b.CreateShl(regrouped(b, v, 64), 32), 32);
  };
  // Where a factor is hoisted out of a loop, LLVM finds `pmuldq` only behind those two shifts.
  std::vector<int> places(lanes);
  for (int lane = 0; lane < lanes; ++lane) places[lane] = lane | 1;
  const auto odd = [&](Value* v) { return even(b.CreateShuffleVector(v, places)); };
  Value* low = b.CreateBitCast(b.CreateLShr(rounded(even(x), even(y)), 31), x->getType());
  Value* high = b.CreateBitCast(b.CreateShl(rounded(odd(x), odd(y)), 1), x->getType());
  for (int lane = 0; lane < lanes; ++lane) places[lane] = lane + lane % 2 * lanes;
  return b.CreateShuffleVector(low, high, places);
}

}  // namespace

Value* emit_product(Builder& b, Math function, Value* x, Value* y, const Target& target) {
  return function == Math::ScaleByFraction ? scale_by_fraction(b, x, y, target)
                                           : dot(b, function, x, y, target);
}

Value* emit_accumulation(Builder& b, Value* total, Value* term) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(term);
  const in::ID id = call == nullptr ? in::not_intrinsic : call->getIntrinsicID();
  const bool accumulates = id == in::aarch64_neon_sdot || std::ranges::count(vnni_bytes, id) > 0 ||
                           std::ranges::count(vnni_pairs, id) > 0;
  if (!accumulates || !llvm::isa<llvm::ConstantAggregateZero>(call->getArgOperand(0))) {
    return b.CreateAdd(total, term);
  }
  return b.CreateCall(call->getCalledFunction(),
                      {total, call->getArgOperand(1), call->getArgOperand(2)});
}

}  // namespace tw
