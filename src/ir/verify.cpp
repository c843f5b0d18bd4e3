#include <set>

#include "ir/stmt.h"
#include "support/check.h"

namespace tw {
namespace {

class Verifier {
 public:
  explicit Verifier(const Function& function) {
    for (const Tensor& tensor : function.tensors) bound_.insert(tensor->id);
    for (const Expr& scalar : function.scalars) bound_.insert(scalar->id);
  }

  void check(const Stmt& stmt) {
    for (const Expr& index : stmt->indices) check(index);
    if (stmt->value.defined()) check(stmt->value);
    std::uint64_t binds = stmt->variable.defined() ? stmt->variable->id : 0;
    switch (stmt->kind) {
      case StmtKind::For: expect(stmt->value, DType::Int64); break;
      case StmtKind::While:
      case StmtKind::If: expect(stmt->value, DType::Bool); break;
      case StmtKind::Let: expect(stmt->value, stmt->variable.dtype()); break;
      case StmtKind::Allocate: binds = stmt->tensor->id; break;
      case StmtKind::Store: expect(stmt->value, stmt->tensor.dtype()); [[fallthrough]];
      case StmtKind::Prefetch: check_access(stmt->tensor, stmt->indices); break;
      default: break;
    }
    ensure(binds == 0 || bound_.insert(binds).second, "a name is bound inside its own scope");
    for (const Stmt& child : stmt->body) check(child);
    bound_.erase(binds);
  }

 private:
  void check(const Expr& expr) const {
    visit(expr, [&](const Expr& node) {
      ensure(node->kind != Kind::Reduce, "a reduction was not lowered");
      if (node->kind == Kind::Var) expect_bound(node->id, node->name);
      if (node->tensor.defined()) check_access(node->tensor, node->args);
    });
  }

  void check_access(const Tensor& tensor, const Indices& indices) const {
    expect_bound(tensor->id, tensor.name());
    ensure(indices.size() == tensor.shape().size(), "an access has the wrong rank");
    for (const Expr& index : indices) expect(index, DType::Int64);
  }

  void expect_bound(std::uint64_t id, const std::string& name) const {
    if (!bound_.contains(id)) internal_error("\"" + name + "\" is used outside its scope");
  }

  static void expect(const Expr& expr, DType type) {
    if (expr.dtype() != type) internal_error(to_string(expr) + " has the wrong type");
  }

  std::set<std::uint64_t> bound_;
};

}  // namespace

void verify(const Function& function) { Verifier(function).check(function.body); }

}  // namespace tw
