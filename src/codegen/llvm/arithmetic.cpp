#include "codegen/llvm/arithmetic.h"

#include <llvm/Analysis/VectorUtils.h>

#include <array>
#include <bit>
#include <cmath>

#include "codegen/llvm/lanes.h"
#include "codegen/llvm/library_calls.h"
#include "codegen/llvm/products.h"
#include "codegen/rounding.h"
#include "support/check.h"

namespace tw {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;
using llvm::Intrinsic::ID;

Value* like(const Value* model, std::int64_t number) {
  return llvm::ConstantInt::getSigned(model->getType(), number);
}

Value* emit_cast(Builder& b, DType from, DType to, Value* x) {
  const auto type = [&](DType dtype) { return llvm_type(b.getContext(), dtype, count_lanes(x)); };
  if (from == DType::Float16) x = b.CreateBitCast(x, x->getType()->getWithNewType(b.getHalfTy()));
  if (to == DType::Float16)
    return b.CreateBitCast(b.CreateFPTrunc(x, x->getType()->getWithNewType(b.getHalfTy())),
                           type(to));
  if (to == DType::Bool) {
    Value* zero = llvm::Constant::getNullValue(x->getType());
    return is_float(from) ? b.CreateFCmpUNE(x, zero) : b.CreateICmpNE(x, zero);
  }
  if (!is_float(from) && !is_float(to)) return b.CreateIntCast(x, type(to), is_signed(from));
  if (!is_float(from))
    return is_signed(from) ? b.CreateSIToFP(x, type(to)) : b.CreateUIToFP(x, type(to));
  if (is_float(to)) return b.CreateFPCast(x, type(to));
  // Out of range LLVM's result is poison, and ours is merely unspecified.
  if (to == DType::UInt64) return b.CreateFreeze(b.CreateFPToUI(x, type(to)));
  const DType wide = to == DType::Int64 || to == DType::UInt32 ? DType::Int64 : DType::Int32;
  return b.CreateTrunc(b.CreateFreeze(b.CreateFPToSI(x, type(wide))), type(to));
}

Value* emit_math(Builder& b, const Expr& expr, llvm::ArrayRef<Value*> operands) {
  namespace in = llvm::Intrinsic;
  static constexpr std::array<ID, 6> intrinsics{in::fabs,  in::floor, in::ceil,
                                                in::trunc, in::rint,  in::sqrt};
  if (is_library_call(expr)) return emit_library_call(b, expr, operands);
  return b.CreateUnaryIntrinsic(intrinsics[static_cast<int>(expr->function)], operands[0]);
}

/// x86 has one instruction for "the second operand unless the first is beyond it".
Value* emit_float_extreme(Builder& b, const Expr& expr, Value* x, Value* y, const Target& target) {
  const bool largest = expr->kind == Kind::Max;
  if (target.is_arm()) return largest ? b.CreateMaximum(x, y) : b.CreateMinimum(x, y);
  const auto pick = [&](Value* first, Value* second) {
    return b.CreateSelect(largest ? b.CreateFCmpOGT(first, second) : b.CreateFCmpOLT(first, second),
                          first, second);
  };
  const auto is_number = [&](int i) { return !std::isnan(as_number(expr->args[i]).value_or(NAN)); };
  if (is_number(1)) return pick(y, x);
  if (is_number(0)) return pick(x, y);
  return b.CreateSelect(b.CreateFCmpUNO(x, x), x, pick(x, y));
}

Value* emit_difference(Builder& b, const Expr& expr, Value* x, Value* y) {
  const Builder::FastMathFlagGuard guard(b);
  if (rounds_its_operands(expr)) b.clearFastMathFlags();
  return b.CreateFSub(x, y);
}

/// A division of 512 bits takes four times as long as this, which divides only the `divisor` that
/// the lanes share. The exact remainder corrects the product with its reciprocal, so the result is
/// that of a division, but for a last bit at the ends of the range and for dividends under 1e-30.
Value* emit_shared_division(Builder& b, Value* x, Value* divisor) {
  const Builder::FastMathFlagGuard guard(b);
  b.clearFastMathFlags();
  const auto number = [&](double value) { return llvm::ConstantFP::get(b.getFloatTy(), value); };
  const auto spread = [&](Value* scalar) { return b.CreateVectorSplat(count_lanes(x), scalar); };
  const auto multiply_add = [&](Value* first, Value* second, Value* third) {
    return b.CreateIntrinsic(llvm::Intrinsic::fma, {x->getType()}, {first, second, third});
  };
  // Scaling both sides keeps the reciprocal in range.
  Value* size = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, divisor);
  Value* scale = b.CreateSelect(
      b.CreateFCmpOGT(size, number(0x1p64)), number(0x1p-32),
      b.CreateSelect(b.CreateFCmpOLT(size, number(0x1p-64)), number(0x1p64), number(1)));
  divisor = b.CreateFMul(divisor, scale);
  x = b.CreateFMul(x, spread(scale));
  Value* reciprocal = spread(b.CreateFDiv(number(1), divisor));
  Value* rough = b.CreateFMul(x, reciprocal);
  Value* exact =
      multiply_add(multiply_add(rough, spread(b.CreateFNeg(divisor)), x), reciprocal, rough);
  // The correction loses infinities and the sign of zero.
  return b.CreateSelect(b.CreateFCmpONE(exact, rough), exact, rough);
}

Value* emit_float(Builder& b, const Expr& expr, Value* x, Value* y, const Target& target) {
  switch (expr->kind) {
    case Kind::Add: return b.CreateFAdd(x, y);
    case Kind::Sub: return emit_difference(b, expr, x, y);
    case Kind::Mul: return b.CreateFMul(x, y);
    case Kind::Div: {
      const auto* known = llvm::dyn_cast<llvm::Constant>(y);
      const bool is_slow = expr.dtype() == DType::Float32 && count_lanes(x) >= 16 &&
                           target.vector_bytes() >= 64 &&
                           (known == nullptr || !known->hasExactInverseFP());
      Value* shared = is_slow ? llvm::getSplatValue(y) : nullptr;
      return shared != nullptr ? emit_shared_division(b, x, shared) : b.CreateFDiv(x, y);
    }
    case Kind::Min:
    case Kind::Max: return emit_float_extreme(b, expr, x, y, target);
    case Kind::Eq: return b.CreateFCmpOEQ(x, y);
    case Kind::Ne: return b.CreateFCmpUNE(x, y);
    case Kind::Lt: return b.CreateFCmpOLT(x, y);
    case Kind::Le: return b.CreateFCmpOLE(x, y);
    default: internal_error("an operation on floats was not lowered");
  }
}

/// Rounds down, and never traps.
Value* emit_quotient(Builder& b, const Expr& expr, Value* x, Value* y, const Facts& facts) {
  const auto divisor = as_integer(expr->args[1]);
  const auto is_nonnegative = [&](int i) {
    return !is_signed(expr.dtype()) ||
           (is_index(expr->args[i]) && facts.is_nonnegative(Polynomial(expr->args[i])));
  };
  if (divisor > 0 && is_nonnegative(0)) return b.CreateUDiv(x, y);
  if (divisor > 0) {
    const auto bits = static_cast<std::uint64_t>(*divisor);
    if (std::has_single_bit(bits)) return b.CreateAShr(x, std::countr_zero(bits));
    Value* sign = b.CreateAShr(x, x->getType()->getScalarSizeInBits() - 1);
    return b.CreateXor(b.CreateUDiv(b.CreateXor(x, sign), y), sign);
  }
  y = b.CreateFreeze(y);
  Value* by_zero = b.CreateIsNull(y);
  if (is_nonnegative(0) && is_nonnegative(1)) {
    return b.CreateSelect(by_zero, y, b.CreateUDiv(x, b.CreateSelect(by_zero, like(y, 1), y)));
  }
  Value* trivial = b.CreateOr(by_zero, b.CreateICmpEQ(y, like(y, -1)));
  Value* safe = b.CreateSelect(trivial, like(y, 1), y);
  Value* rest = b.CreateSRem(x, safe);
  Value* overshot = b.CreateAnd(b.CreateIsNotNull(rest), b.CreateIsNeg(b.CreateXor(rest, safe)));
  Value* quotient = b.CreateSub(b.CreateSDiv(x, safe), b.CreateZExt(overshot, x->getType()));
  return b.CreateSelect(trivial, b.CreateMul(x, y), quotient);
}

Value* emit_shift(Builder& b, const Expr& expr, Value* x, Value* amount) {
  Value* most = like(x, x->getType()->getScalarSizeInBits() - 1);
  Value* fits = b.CreateICmpULE(amount, most);
  if (expr->kind == Kind::Shr && is_signed(expr.dtype())) {
    return b.CreateAShr(x, b.CreateSelect(fits, amount, most));
  }
  return b.CreateSelect(
      fits, expr->kind == Kind::Shl ? b.CreateShl(x, amount) : b.CreateLShr(x, amount), like(x, 0));
}

Value* emit_integer(Builder& b, const Expr& expr, Value* x, Value* y, const Facts& facts) {
  namespace in = llvm::Intrinsic;
  const bool sign = is_signed(expr->args[0].dtype());
  switch (expr->kind) {
    case Kind::Add: return b.CreateAdd(x, y);
    case Kind::Sub: return b.CreateSub(x, y);
    case Kind::Mul: return b.CreateMul(x, y);
    case Kind::Div: return emit_quotient(b, expr, x, y, facts);
    case Kind::Mod: return b.CreateSub(x, b.CreateMul(emit_quotient(b, expr, x, y, facts), y));
    case Kind::Min: return b.CreateBinaryIntrinsic(sign ? in::smin : in::umin, x, y);
    case Kind::Max: return b.CreateBinaryIntrinsic(sign ? in::smax : in::umax, x, y);
    case Kind::Eq: return b.CreateICmpEQ(x, y);
    case Kind::Ne: return b.CreateICmpNE(x, y);
    case Kind::Lt: return sign ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Kind::Le: return sign ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    case Kind::And: return b.CreateAnd(x, y);
    case Kind::Or: return b.CreateOr(x, y);
    case Kind::Xor: return b.CreateXor(x, y);
    case Kind::Shl:
    case Kind::Shr: return emit_shift(b, expr, x, y);
    default: internal_error("an operation on integers was not lowered");
  }
}

}  // namespace

llvm::Type* llvm_type(llvm::LLVMContext& context, DType type, int lanes) {
  llvm::Type* element = llvm::Type::getIntNTy(context, type == DType::Bool ? 1 : 8 * size_of(type));
  if (type == DType::Float32) element = llvm::Type::getFloatTy(context);
  if (type == DType::Float64) element = llvm::Type::getDoubleTy(context);
  return lanes == 0 ? element : llvm::FixedVectorType::get(element, lanes);
}

llvm::Constant* llvm_constant(llvm::LLVMContext& context, const Expr& constant) {
  const DType dtype = constant.dtype();
  llvm::Type* type = llvm_type(context, dtype);
  if (is_half(dtype))
    return llvm::ConstantInt::get(type,
                                  float_to_half(dtype, static_cast<float>(constant->value.real)));
  if (is_float(dtype)) return llvm::ConstantFP::get(type, constant->value.real);
  return llvm::ConstantInt::get(type, constant->value.integer, is_signed(dtype));
}

Value* emit_operation(Builder& b, const Expr& expr, llvm::ArrayRef<Value*> operands,
                      const Facts& facts, const Target& target) {
  const DType from = expr->args[0].dtype();
  Value* x = operands[0];
  switch (expr->kind) {
    case Kind::Cast: return emit_cast(b, from, expr.dtype(), x);
    case Kind::Bitcast:
      if (size_of(from) == 1) return emit_cast(b, from, expr.dtype(), x);
      return b.CreateBitCast(x, llvm_type(b.getContext(), expr.dtype(), count_lanes(x)));
    case Kind::Not: return b.CreateNot(x);
    case Kind::Math:
      return is_float(from) ? emit_math(b, expr, operands)
                            : emit_scale_by_fraction(b, x, operands[1], target);
    default:
      return is_float(from) ? emit_float(b, expr, x, operands[1], target)
                            : emit_integer(b, expr, x, operands[1], facts);
  }
}

}  // namespace tw
