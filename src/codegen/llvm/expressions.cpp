// Expressions, as scalars or as one value for each lane.
#include <algorithm>
#include <numeric>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/library_calls.h"
#include "ir/index_check.h"
#include "ir/words.h"
#include "lower/lower.h"

namespace tw {
namespace {

/// Far beyond any lane times a stride that `compare_lanes` takes, and well within 32 bits.
constexpr std::int64_t narrow_limit = 1 << 30;

template <class Integer>
llvm::Constant* ramp(llvm::LLVMContext& context, int lanes, std::int64_t stride) {
  std::vector<Integer> values(lanes);
  for (int lane = 0; lane < lanes; ++lane) values[lane] = static_cast<Integer>(lane * stride);
  return llvm::ConstantDataVector::get(context, values);
}

/// Products of sizes that are themselves sums, as after padding by run-time amounts, give these.
bool has_many_terms(Expr sum) {
  constexpr int many = 12;
  int terms = 1;
  for (; terms < many && (sum->kind == Kind::Add || sum->kind == Kind::Sub); ++terms)
    sum = Expr(sum->args[0]);
  return terms == many;
}

}  // namespace

bool Emitter::varies(const Expr& expr) {
  if (lanes_ == 0) return false;
  const std::vector<std::uint64_t>& names = scopes_.traits(expr).names;
  const auto is_used = [&](std::uint64_t id) { return std::ranges::binary_search(names, id); };
  return is_used(lane_->id) || std::ranges::any_of(vector_lets_, is_used);
}

llvm::Value* Emitter::value(const Expr& expr) {
  if (expr->kind == Kind::Const) return llvm_constant(llvm_, expr);
  if (expr->kind == Kind::Var) {
    const bool is_lane = lanes_ > 0 && same(expr, lane_);
    return is_lane ? ramp<std::uint64_t>(llvm_, lanes_, 1) : scopes_.lookup(expr->id);
  }
  if (expr->kind == Kind::Address) {
    return b_.CreatePtrToInt(pointer(expr->tensor, Polynomial(expr->args[0])), b_.getInt64Ty());
  }
  return scopes_.get(expr, varies(expr) ? lanes_ : 0, [&] { return compute(expr); });
}

llvm::Value* Emitter::widened(const Expr& expr, int lanes) {
  Value* result = value(expr);
  return lanes == 0 || varies(expr) ? result : b_.CreateVectorSplat(lanes, result);
}

llvm::Value* Emitter::compute(const Expr& expr) {
  switch (expr->kind) {
    case Kind::Load: return load(expr);
    case Kind::Select: return choice(expr);
    case Kind::Require: return requirement(expr);
    case Kind::Call: return call(expr);
    case Kind::Text: return b_.CreatePtrToInt(b_.CreateGlobalString(expr->name), b_.getInt64Ty());
    default: break;
  }
  if (Value* sums = multiply_add(expr)) return sums;
  if (expr->kind == Kind::Cast && !target_.has("f16c") && !target_.is_arm()) {
    if (is_half(expr->args[0].dtype())) return value(widen_by_bits(expr->args[0]));
    if (is_half(expr.dtype())) return value(narrow_by_bits(expr.dtype(), expr->args[0]));
  }
  const int lanes = varies(expr) ? lanes_ : 0;
  if (const auto first = guard_.lanes == nullptr ? first_load_of_word(expr) : std::nullopt) {
    const Tensor& tensor = (*first)->tensor;
    const Expr& offset = (*first)->args[0];
    const int parts = size_of(expr.dtype()) / size_of(tensor.dtype());
    if (lanes == 0) {
      Value* address = guarded_pointer(tensor, Polynomial(offset), nullptr);
      return b_.CreateAlignedLoad(llvm_type(llvm_, expr.dtype()), address, llvm::Align(1));
    }
    if (active_ == nullptr && is_constant(linear_stride(offset, lane_).value_or(0), parts)) {
      Value* address = guarded_pointer(tensor, Polynomial(offset - lane_ * parts), nullptr);
      return b_.CreateBitCast(load_run(element_type(tensor), address, lanes * parts, nullptr),
                              llvm_type(llvm_, expr.dtype(), lanes));
    }
  }
  if (lanes > 0 && expr->kind >= Kind::Eq && expr->kind <= Kind::Le) {
    if (Value* mask = compare_lanes(expr)) return mask;
  }
  llvm::SmallVector<Value*, 2> operands;
  for (const Expr& arg : expr->args) operands.push_back(widened(arg, lanes));
  Value* result = emit_operation(b_, expr, operands, scopes_.facts(), target_);
  // LLVM's strength reduction tries every way to regroup a sum, but does not look through this.
  return is_index(expr) && has_many_terms(expr) ? b_.CreateFreeze(result) : result;
}

/// Compares indices that are linear in the lane in 32 bits, which halves the work. Null otherwise.
llvm::Value* Emitter::compare_lanes(const Expr& comparison) {
  if (!std::ranges::all_of(comparison->args, is_index)) return nullptr;
  const Expr gap = comparison->args[0] - comparison->args[1];
  const auto stride = as_integer(linear_stride(gap, lane_).value_or(lane_));
  if (!stride || std::abs(*stride) >= narrow_limit / lanes_) return nullptr;
  const Expr limit = (Polynomial(lane_ * *stride) - Polynomial(gap)).to_expr();
  Value* left = ramp<std::uint32_t>(llvm_, lanes_, *stride);
  Value* right = widened(cast(DType::Int32, clamp(limit, -narrow_limit, narrow_limit)), lanes_);
  return emit_operation(b_, comparison, {left, right}, scopes_.facts(), target_);
}

llvm::Value* Emitter::both(Value* first, Value* second) {
  if (first == nullptr || second == nullptr) return first == nullptr ? second : first;
  return b_.CreateAnd(first, second);
}

/// `expr`, computed so that it has no effect and cannot fault unless `condition` holds.
llvm::Value* Emitter::guarded(const Expr& condition, const Expr& expr, int lanes) {
  if (is_constant(condition, 0)) return widened(integer(expr.dtype(), 0), lanes);
  if (!scopes_.traits(expr).needs_guard) return widened(expr, lanes);
  const Guard outside = guard_;
  if (varies(condition)) {
    guard_.lanes = both(guard_.lanes, value(condition));
  } else if (scopes_.traits(condition).is_pure()) {
    guard_.pure = guard_.pure & condition;
  } else {
    guard_.uniform = both(guard_.uniform, value(condition));
  }
  scopes_.enter_guard();
  Value* result = widened(expr, lanes);
  scopes_.leave();
  guard_ = outside;
  return result;
}

llvm::Value* Emitter::choice(const Expr& select) {
  const Expr& condition = select->args[0];
  const int lanes = varies(select) ? lanes_ : 0;
  const auto* zero = llvm::dyn_cast_or_null<llvm::Constant>(
      select->args[2]->kind == Kind::Const ? value(select->args[2]) : nullptr);
  const Expr& chosen = select->args[1];
  if (zero != nullptr && zero->isNullValue() && chosen->kind == Kind::Load && !chosen->in_bounds &&
      !varies(condition) && scopes_.traits(condition).is_pure()) {
    // A load that is guarded gives zero by itself. One that is already known may not have been.
    const Expr outside = std::exchange(guard_.pure, guard_.pure & condition);
    scopes_.enter_guard();
    Value* result = load(chosen);
    scopes_.leave();
    guard_.pure = outside;
    return result;
  }
  Value* test = value(condition);
  Value* if_true = guarded(condition, chosen, lanes);
  const Expr& other = select->args[2];
  // A value that is hoisted goes into a block that has its branch already.
  if (is_library_call(other) && b_.GetInsertPoint() == b_.GetInsertBlock()->end()) {
    llvm::SmallVector<Value*, 2> operands;
    for (const Expr& arg : other->args) operands.push_back(guarded(!condition, arg, lanes));
    return emit_rare_call(b_, other, operands, test, if_true);
  }
  return b_.CreateSelect(test, if_true, guarded(!condition, other, lanes));
}

llvm::Value* Emitter::requirement(const Expr& require) {
  const Expr& condition = require->args[0];
  Value* holds = value(condition);
  Value* failed = b_.CreateNot(holds);
  Value* failed_lanes = nullptr;
  if (varies(condition) || guard_.lanes != nullptr) {
    failed_lanes = both(both(active_, guard_.lanes), b_.CreateNot(widened(condition, lanes_)));
    failed = b_.CreateOrReduce(failed_lanes);
  }
  std::vector<Value*> reported;
  for (const Expr& operand : reported_values(require)) reported.push_back(value(operand));
  report_fault(both(both(failed, guard_.uniform), value(guard_.pure)), require, reported,
               failed_lanes);
  Value* result = guarded(condition, require->args[1], varies(require) ? lanes_ : 0);
  return b_.CreateSelect(holds, result, llvm::Constant::getNullValue(result->getType()));
}

}  // namespace tw
