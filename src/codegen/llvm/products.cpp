#include "codegen/llvm/products.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/lanes.h"
#include "ir/simplify.h"
#include "ir/words.h"
#include "support/check.h"
#include "target/multipliers.h"

namespace tw {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;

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

/// A word of `k` elements for each of `count` lanes, as one vector of the elements.
llvm::Type* elements_type(Builder& b, DType element, int k, int count) {
  llvm::Type* type =
      element == DType::BFloat16 ? b.getBFloatTy() : llvm_type(b.getContext(), element);
  return llvm::FixedVectorType::get(type, k * count);
}

/// One instruction, on whole registers. `total` is null unless the multiplier accumulates.
Value* emit_form(Builder& b, const Multiplier& row, const Multiplier::Form& form, Value* total,
                 Value* data, Value* weights) {
  const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(form.intrinsic);
  ensure(id != llvm::Intrinsic::not_intrinsic, "LLVM does not know a multiplier's intrinsic");
  llvm::Type* sums = llvm_type(b.getContext(), row.sum, row.m * form.n);
  llvm::Type* words = elements_type(b, row.weights, row.k, form.n);
  if (!llvm::Intrinsic::isOverloaded(id)) {
    const llvm::FunctionType* declared = llvm::Intrinsic::getType(b.getContext(), id);
    sums = declared->getReturnType();
    words = declared->params().back();
  }
  std::vector<Value*> operands{b.CreateBitCast(data, words), b.CreateBitCast(weights, words)};
  if (row.weights_first) std::swap(operands[0], operands[1]);
  if (total != nullptr) operands.insert(operands.begin(), total);
  return b.CreateBitCast(b.CreateIntrinsic(sums, id, operands),
                         llvm_type(b.getContext(), row.sum, row.m * form.n));
}

/// Holds a sum in its place among the others. LLVM would regroup chains of integer additions, or
/// finish them one at a time, and then run out of registers.
Value* keep_in_order(Builder& b, Value* sums, const Target& target) {
  if (target.is_arm() || count_lanes(sums) * 4 != target.vector_bytes()) return sums;
  auto* type = llvm::FunctionType::get(sums->getType(), {sums->getType()}, false);
  return b.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", true), {sums});
}

/// Any number of columns, a register at a time. `weights` has a word for each column.
Value* emit_multiplier(Builder& b, const Multiplier& row, Value* total, Value* data, Value* weights,
                       const Target& target) {
  const int columns = count_lanes(weights);
  const Multiplier::Form& form = *row.form_on(target, columns);
  std::vector<Value*> parts;
  for (int first = 0; first < columns; first += form.n) {
    parts.push_back(
        emit_form(b, row, form,
                  total == nullptr ? nullptr : lanes_from(b, total, first * row.m, form.n * row.m),
                  row.m > 1 ? data : lanes_from(b, data, first, form.n),
                  lanes_from(b, weights, first, form.n)));
  }
  return lanes_from(b, parts.size() > 1 ? llvm::concatenateVectors(b, parts) : parts[0], 0,
                    columns * row.m);
}

Expr in_lane(const Expr& expr, const Expr& lane, int number) {
  return simplify(substitute(expr, {{lane, number}}));
}

}  // namespace

/// Whether each lane has the row and the column that an instruction with several rows gives it.
bool Emitter::lies_in_lanes(const Expr& product, int rows) {
  if (rows == 1) return true;
  if (lanes_ % rows != 0 || active_ != nullptr || guard_.lanes != nullptr) return false;
  const auto agree = [&](const Expr& operand, int first, int second) {
    return first == second || same(in_lane(operand, lane_, first), in_lane(operand, lane_, second));
  };
  for (int lane = 0; lane < lanes_; ++lane) {
    const int row = lane % rows;
    if (!agree(product->args[0], lane, row) || !agree(product->args[1], lane, lane - row))
      return false;
  }
  return true;
}

/// A `Math::Dot`, or a total and a `Math::Dot` to add to it. Null for anything else.
llvm::Value* Emitter::multiply_add(const Expr& expr) {
  if (const auto words = added_halves(expr); words && varies(expr)) {
    Value* total = regrouped(b_, widened(words->first, lanes_), 16);
    Value* sums = b_.CreateAdd(total, regrouped(b_, widened(words->second, lanes_), 16));
    return keep_in_order(b_, b_.CreateBitCast(sums, llvm_type(llvm_, DType::Int32, lanes_)),
                         target_);
  }
  const bool adds = expr->kind == Kind::Add;
  const Expr& product = adds ? expr->args[1] : expr;
  const Multiplier* row = multiplier_of(product);
  if (row == nullptr) return nullptr;
  const bool is_usable =
      varies(product) && row->form_on(target_) != nullptr && lies_in_lanes(product, row->m);
  if (adds && !is_usable) return nullptr;
  // A tile that also needs a register of ones has a sum on the stack, which must be left free.
  if (adds && !row->accumulates && product->args[1]->kind == Kind::Const) return nullptr;
  if (adds && !row->accumulates) {
    Value* total = widened(expr->args[0], lanes_);
    return keep_in_order(b_, b_.CreateAdd(total, value(product)), target_);
  }
  if (!is_usable) {
    return widened(dot_meaning(*row, product->args[0], product->args[1]),
                   varies(product) ? lanes_ : 0);
  }
  Value* total = nullptr;
  if (row->accumulates) total = widened(adds ? expr->args[0] : constant(row->sum, 0.0), lanes_);
  Value* data = nullptr;
  if (row->m == 1) {
    data = widened(product->args[0], lanes_);
  } else {
    data = llvm::PoisonValue::get(llvm_type(llvm_, product->args[0].dtype(), row->m));
    for (int i = 0; i < row->m; ++i)
      data = b_.CreateInsertElement(data, value(in_lane(product->args[0], lane_, i)), i);
  }
  Value* weights = widened(product->args[1], lanes_);
  if (row->m > 1)
    weights = b_.CreateShuffleVector(weights, llvm::createStrideMask(0, row->m, lanes_ / row->m));
  return emit_multiplier(b_, *row, total, data, weights, target_);
}

Value* emit_scale_by_fraction(Builder& b, Value* x, Value* y, const Target& target) {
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
    return lanes_from(b, emit_scale_by_fraction(b, x, y, target), 0, lanes);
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

}  // namespace tw
