#include "ir/tuples.h"

#include <map>
#include <ranges>

#include "ir/walk.h"

namespace tw {
namespace {

constexpr const char* tuple_call = "tuple";
constexpr const char* field_call = "field";

/// A GPU's threads exchange nothing narrower than four bytes.
DType stored_type(DType type) {
  if (size_of(type) >= 4) return type;
  return is_float(type) ? DType::Float32 : DType::Int32;
}

bool is_field(const Expr& expr) { return expr->kind == Kind::Call && expr->name == field_call; }

class Splitter {
 public:
  explicit Splitter(const Stmt& whole) {
    visit(whole, [&](const Stmt& stmt) {
      if (stmt->kind != StmtKind::Store && stmt->kind != StmtKind::Let) return;
      if (Types types = types_of(stmt->value); !types.empty())
        types_[target_of(stmt)] = std::move(types);
    });
  }

  Stmt split(const Stmt& stmt) {
    const auto take_field = [&](const Expr& node) {
      return is_field(node) ? field(node->args[0], node->args[1]->value.integer, node.dtype())
                            : node;
    };
    written_ = stmt->kind == StmtKind::Store ? stmt->tensor->id : 0;
    const Stmt mapped = map_children(
        stmt, [&](const Expr& expr) { return transform(expr, take_field); },
        [&](const Stmt& child) { return split(child); });
    if (stmt->kind == StmtKind::Allocate) return allocation(mapped);
    if (stmt->kind != StmtKind::Store && stmt->kind != StmtKind::Let) return mapped;
    if (!types_.contains(target_of(stmt))) return mapped;
    return stmt->kind == StmtKind::Store ? stores(mapped) : bindings(mapped);
  }

 private:
  using Types = std::vector<DType>;

  static std::uint64_t target_of(const Stmt& stmt) {
    return stmt->kind == StmtKind::Let ? stmt->variable->id : stmt->tensor->id;
  }

  /// Empty if it is no tuple.
  Types types_of(const Expr& expr) const {
    if (expr.dtype() != DType::UInt64) return {};
    if (is_tuple(expr)) {
      Types types;
      for (const Expr& part : expr->args) types.push_back(part.dtype());
      return types;
    }
    if (expr->kind == Kind::Load || expr->kind == Kind::Var) {
      const auto found = types_.find(expr->kind == Kind::Load ? expr->tensor->id : expr->id);
      return found == types_.end() ? Types() : found->second;
    }
    if (expr->kind == Kind::Select && expr->args[1]->kind == Kind::Const)
      return types_of(expr->args[2]);
    if (expr->kind == Kind::Select || expr->kind == Kind::Require) return types_of(expr->args[1]);
    const bool moves = expr->kind == Kind::Call && !is_field(expr) && !expr->args.empty();
    return moves ? types_of(expr->args[0]) : Types();
  }

  /// Stands for one field of a variable, and lends its identity to one of a tensor.
  const Expr& name_of(std::uint64_t whole, std::size_t position, DType type) {
    Expr& name = names_[whole][position];
    if (!name.defined()) name = variable("field", type);
    return name;
  }

  Tensor part_of(const Tensor& tensor, std::size_t position, DType type) {
    TensorNode node = *tensor.operator->();
    node.id = name_of(tensor->id, position, type)->id;
    node.name += "_" + std::to_string(position);
    node.dtype = type;
    return Tensor(std::make_shared<const TensorNode>(std::move(node)));
  }

  Expr field(const Expr& tuple, std::size_t position, DType type) {
    if (is_tuple(tuple)) return tuple->args[position];
    if (tuple->kind == Kind::Const) return integer(type, 0);  // The padding of a copy.
    if (tuple->kind == Kind::Var) return name_of(tuple->id, position, type);
    if (tuple->kind == Kind::Load) {
      ExprNode node = *part_of(tuple->tensor, position, type)(tuple->args).operator->();
      // A fold reads its total whichever way it chooses. Masks would keep that out of registers.
      node.in_bounds = tuple->in_bounds || tuple->tensor->id == written_;
      return make_expr(std::move(node));
    }
    std::vector<Expr> args = tuple->args;
    if (tuple->kind == Kind::Call) {  // An exchange between threads.
      args[0] = field(args[0], position, type);
      return call(type, tuple->name, std::move(args));
    }
    args[1] = field(args[1], position, type);
    if (tuple->kind == Kind::Select) args[2] = field(args[2], position, type);
    return with_args(tuple, std::move(args));
  }

  Stmt allocation(const Stmt& stmt) {
    const auto found = names_.find(stmt->tensor->id);
    if (found == names_.end()) return stmt;
    Stmt body = types_.contains(stmt->tensor->id) ? stmt->body[0] : stmt;
    for (const auto& [position, name] : found->second | std::views::reverse)
      body = allocate(part_of(stmt->tensor, position, name.dtype()), body);
    return body;
  }

  Stmt bindings(const Stmt& stmt) {
    const Types& types = types_.at(stmt->variable->id);
    written_ = 0;
    Stmt body = stmt->body[0];
    for (std::size_t i = types.size(); i-- > 0;)
      body = let(name_of(stmt->variable->id, i, types[i]), field(stmt->value, i, types[i]), body);
    return body;
  }

  /// All fields are computed before any is stored, since each may read the others.
  Stmt stores(const Stmt& stmt) {
    const Types& types = types_.at(stmt->tensor->id);
    std::vector<Expr> names;
    std::vector<Stmt> parts;
    for (std::size_t i = 0; i < types.size(); ++i) {
      names.push_back(variable("next", types[i]));
      parts.push_back(store(part_of(stmt->tensor, i, types[i]), stmt->indices, names[i]));
    }
    Stmt body = block(parts);
    for (std::size_t i = types.size(); i-- > 0;)
      body = let(names[i], field(stmt->value, i, types[i]), body);
    return body;
  }

  // By the identity of a tensor or a variable.
  std::map<std::uint64_t, Types> types_;
  std::map<std::uint64_t, std::map<std::size_t, Expr>> names_;

  std::uint64_t written_ = 0;  ///< The tensor of the store that is being split.
};

}  // namespace

Expr tuple_of(std::vector<Expr> fields) {
  for (Expr& field : fields) field = cast(stored_type(field.dtype()), cast(field.dtype(), field));
  return call(DType::UInt64, tuple_call, std::move(fields));
}

Expr field_of(const Expr& tuple, std::size_t position, DType type) {
  if (!is_tuple(tuple)) return cast(type, call(stored_type(type), field_call, {tuple, position}));
  const Expr& field = tuple->args[position];
  const bool was_widened = field.dtype() != type && field->kind == Kind::Cast;
  return cast(type, was_widened ? field->args[0] : field);
}

bool is_tuple(const Expr& expr) { return expr->kind == Kind::Call && expr->name == tuple_call; }

Stmt split_tuples(const Stmt& stmt) {
  bool has_tuples = false;
  visit_distinct(
      stmt, [&](const Expr& node) { has_tuples = has_tuples || is_tuple(node) || is_field(node); });
  return has_tuples ? Splitter(stmt).split(stmt) : stmt;
}

}  // namespace tw
