#include "lower/gpu/emulate_floats.h"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/walk.h"
#include "support/check.h"

namespace tw::gpu {
namespace {

constexpr DType f32 = DType::Float32;
constexpr DType f64 = DType::Float64;
constexpr DType bits = DType::UInt64;

bool is_math(const Expr& expr, std::initializer_list<Math> functions) {
  return expr->kind == Kind::Math && std::ranges::count(functions, expr->function) > 0;
}

/// The expressions that a rounding error could change by a whole step, and all that they depend on.
/// Narrow integers do not count: they are quantized numbers, where a step is the usual error.
ExprMap<bool> find_decisive(std::span<const Launch> launches) {
  std::vector<Expr> open;
  std::multimap<std::uint64_t, Expr> sources;  // By variable or tensor.
  for (const Launch& launch : launches) {
    visit(launch.function.body, [&](const Stmt& stmt) {
      open.insert(open.end(), stmt->indices.begin(), stmt->indices.end());
      if (!stmt->value.defined()) return;
      const DType type = stmt->value.dtype();
      if (stmt->kind == StmtKind::Let) {
        sources.emplace(stmt->variable->id, stmt->value);
      } else if (type == DType::Bool || (is_integer(type) && size_of(type) >= 4)) {
        open.push_back(stmt->value);
      } else if (stmt->kind == StmtKind::Store) {
        sources.emplace(stmt->tensor->id, stmt->value);
      }
    });
    visit_distinct(launch.function.body, [&](const Expr& expr) {
      if (expr->tensor.defined() || is_math(expr, {Math::Floor, Math::Ceil, Math::Trunc}))
        open.insert(open.end(), expr->args.begin(), expr->args.end());
    });
  }
  ExprMap<bool> decisive;
  while (!open.empty()) {
    const Expr expr = std::move(open.back());
    open.pop_back();
    if (!decisive.emplace(expr, true).second) continue;
    open.insert(open.end(), expr->args.begin(), expr->args.end());
    if (expr->kind != Kind::Var && expr->kind != Kind::Load) continue;
    const std::uint64_t id = expr->kind == Kind::Var ? expr->id : expr->tensor->id;
    while (auto source = sources.extract(id)) open.push_back(source.mapped());
  }
  return decisive;
}

Expr convert(DType from, DType to, const Expr& x) {
  if (from == f32) return call(bits, "f64_from_f32", {x});
  if (from == DType::UInt64) return call(bits, "f64_from_unsigned", {x});
  if (from != f64) return call(bits, "f64_from_signed", {cast(DType::Int64, x)});
  if (to == f32) return call(f32, "f64_to_f32", {x});
  return to == DType::Bool ? x << 1 != 0 : cast(to, call(bits, "f64_to_integer", {x}));
}

/// Variables and tensors keep their identities when they come to hold bits.
class Emulator {
 public:
  Emulator(const ExprMap<bool>& decisive, bool keeps_doubles)
      : decisive_(decisive), keeps_doubles_(keeps_doubles) {}

  Tensor rewrite(const Tensor& tensor) const {
    if (!is_emulated(tensor.dtype())) return tensor;
    TensorNode node = *tensor.operator->();
    node.dtype = bits;
    return Tensor(std::make_shared<const TensorNode>(std::move(node)));
  }

  Stmt rewrite(const Stmt& stmt) {
    StmtNode node = *stmt;
    if (node.variable.defined()) node.variable = rewrite(node.variable);
    if (node.value.defined()) node.value = rewrite(node.value);
    if (node.tensor.defined()) node.tensor = rewrite(node.tensor);
    for (Expr& index : node.indices) index = rewrite(index);
    for (Stmt& child : node.body) child = rewrite(child);
    return make_stmt(std::move(node));
  }

 private:
  bool is_emulated(DType type) const { return type == f64 && !keeps_doubles_; }

  Expr rewrite(const Expr& expr) {
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    const Expr result = compute(expr);
    return done_[expr] = result;
  }

  Expr compute(const Expr& expr) {
    const bool on_doubles =
        is_emulated(expr.dtype()) || (!expr->args.empty() && is_emulated(expr->args[0].dtype()));
    const bool must_round = expr.dtype() == f32 && decisive_.contains(expr) &&
                            (expr->kind == Kind::Div || is_math(expr, {Math::Sqrt}));
    if (!on_doubles && !must_round)
      return map_children(expr, [&](const Expr& arg) { return rewrite(arg); });
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(rewrite(arg));
    if (must_round) return call(f32, expr->kind == Kind::Div ? "f32_divide" : "f32_sqrt", args);
    return on_bits(expr, args);
  }

  Expr on_bits(const Expr& expr, const std::vector<Expr>& args) const {
    const auto holds = [&](const char* name) { return call(DType::Bool, name, args); };
    switch (expr->kind) {
      case Kind::Const: return integer(bits, std::bit_cast<std::int64_t>(expr->value.real));
      case Kind::Var:
      case Kind::Load: {
        ExprNode node = *expr.operator->();
        node.dtype = bits;
        node.args = args;
        if (node.tensor.defined()) node.tensor = rewrite(node.tensor);
        return make_expr(std::move(node));
      }
      case Kind::Cast: return convert(expr->args[0].dtype(), expr.dtype(), args[0]);
      case Kind::Bitcast: return bitcast(expr.dtype() == f64 ? bits : expr.dtype(), args[0]);
      case Kind::Add: return call(bits, "f64_add", args);
      case Kind::Sub: return call(bits, "f64_subtract", args);
      case Kind::Mul: return call(bits, "f64_multiply", args);
      case Kind::Div: return call(bits, "f64_divide", args);
      case Kind::Min: return call(bits, "f64_min", args);
      case Kind::Max: return call(bits, "f64_max", args);
      case Kind::Eq: return holds("f64_equal");
      case Kind::Ne: return !holds("f64_equal");
      case Kind::Lt: return holds("f64_less");
      case Kind::Le: return holds("f64_less") | holds("f64_equal");
      case Kind::Math: return call(bits, "f64_" + std::string(math_name(expr->function)), args);
      case Kind::Select:
      case Kind::Require: return with_args(expr, args);
      default: internal_error("an operation on float64 has no routine");
    }
  }

  const ExprMap<bool>& decisive_;
  bool keeps_doubles_;
  ExprMap<Expr> done_;
};

}  // namespace

std::vector<Launch> emulate_floats(std::vector<Launch> launches, bool keeps_doubles) {
  const ExprMap<bool> decisive = find_decisive(launches);
  Emulator emulator(decisive, keeps_doubles);
  for (Launch& launch : launches) {
    launch.function.body = emulator.rewrite(launch.function.body);
    for (std::vector<Tensor>* tensors : {&launch.function.tensors, &launch.shared}) {
      for (Tensor& tensor : *tensors) tensor = emulator.rewrite(tensor);
    }
  }
  return launches;
}

}  // namespace tw::gpu
