#include "tilewright/builder.h"

#include <algorithm>
#include <set>

#include "ir/simplify.h"
#include "support/check.h"
#include "support/text.h"
#include "te/updates.h"

namespace tw::te {
namespace {

constexpr std::size_t max_open_scopes = 500;

/// A statement whose body is still being written.
struct Scope {
  StmtNode header;
  std::vector<Stmt> statements;

  /// A `let` or a `local` ends with the block around it.
  bool is_block() const {
    return header.kind != StmtKind::Let && header.kind != StmtKind::Allocate;
  }
};

}  // namespace

struct Builder::State {
  Definition definition;
  std::vector<Stmt> notes;  ///< Of the updates.
  std::vector<Scope> scopes{1};
  std::set<std::uint64_t> writable;
  std::set<std::uint64_t> ended;  ///< The variables and locals whose blocks are closed.
  bool is_finished = false;

  void check(const Stmt& stmt) const {
    if (is_finished) throw InvalidModel("the builder has finished");
    const auto expect_open = [&](std::uint64_t id, const std::string& name) {
      if (ended.contains(id))
        throw InvalidModel(quote(name) + " is used after the end of its block");
    };
    const auto check_node = [&](const Expr& node) {
      if (node->kind == Kind::Reduce)
        throw InvalidModel("write a reduction in a builder as a loop");
      if (node->kind == Kind::Var) expect_open(node->id, node->name);
      if (node->tensor.defined()) expect_open(node->tensor->id, node->tensor.name());
    };
    if (stmt->value.defined()) visit(stmt->value, check_node);
    for (const Expr& index : stmt->indices) visit(index, check_node);
    if (stmt->tensor.defined()) expect_open(stmt->tensor->id, stmt->tensor.name());
  }

  void open(const Stmt& header) {
    check(header);
    if (scopes.size() > max_open_scopes) {
      throw Unsupported("more than " + std::to_string(max_open_scopes) +
                        " blocks, locals and lets are open at once");
    }
    scopes.push_back({*header, {}});
    scopes.back().header.body.pop_back();
  }

  Expr open_loop(Expr extent, LoopKind kind) {
    if (!is_integer(extent.dtype())) throw InvalidModel("the extent of a loop must be an integer");
    Expr index = size_variable("j");
    open(for_loop(index, std::move(extent), block(), kind));
    return index;
  }

  void open_conditional(StmtKind kind, const Expr& condition) {
    if (condition.dtype() != DType::Bool) throw InvalidModel("a condition must be bool");
    open(make_stmt({.kind = kind, .value = condition, .body = {block()}}));
  }

  void close() {
    Scope scope = std::move(scopes.back());
    scopes.pop_back();
    if (scope.header.variable.defined()) ended.insert(scope.header.variable->id);
    if (scope.header.kind == StmtKind::Allocate) ended.insert(scope.header.tensor->id);
    scope.header.body.push_back(block(scope.statements));
    if (scope.header.kind == StmtKind::If) scope.header.body.resize(2, block());
    scopes.back().statements.push_back(make_stmt(std::move(scope.header)));
  }

  void close_bindings() {
    while (!scopes.back().is_block()) close();
  }
};

Builder::Builder(const Shape& independent) : state_(std::make_unique<State>()) {
  state_->definition.axes = axes_of(independent);
}

Builder::~Builder() = default;

const Indices& Builder::axes() const { return state_->definition.axes; }

Tensor Builder::output(Shape shape, DType dtype, std::string name) {
  Tensor tensor = make_tensor(std::move(name), dtype, simplify(shape));
  state_->definition.outputs.push_back(tensor);
  state_->writable.insert(tensor->id);
  return tensor;
}

Tensor Builder::update(const Tensor& tensor, std::string name) {
  state_->check(block());
  if (state_->writable.contains(tensor->id))
    throw InvalidModel(quote(tensor.name()) + " belongs to this builder, so just store into it");
  if (name.empty()) name = tensor.name() + "_updated";
  const Tensor start = start_of_update(tensor, name + "_start");
  Tensor result = output(tensor.shape(), tensor.dtype(), std::move(name));
  state_->notes.push_back(as_note({result, start}));
  return result;
}

Tensor Builder::local(Shape shape, DType dtype, std::string name) {
  Tensor tensor = make_tensor(std::move(name), dtype, simplify(shape));
  state_->open(allocate(tensor, block()));
  state_->writable.insert(tensor->id);
  return tensor;
}

Expr Builder::let(Expr value) {
  Expr name = variable("t", value.dtype());
  state_->open(tw::let(name, std::move(value), block()));
  return name;
}

void Builder::store(const Tensor& tensor, Indices indices, Expr value) {
  if (!state_->writable.contains(tensor->id)) {
    throw InvalidModel("cannot store into \"" + tensor.name() +
                       "\", which is neither an output nor a local of this builder; store into "
                       "the result of `update`");
  }
  const Stmt stmt = tw::store(tensor, std::move(indices), std::move(value));
  state_->check(stmt);
  state_->scopes.back().statements.push_back(stmt);
}

Expr Builder::begin_for(Expr extent) {
  return state_->open_loop(std::move(extent), LoopKind::Serial);
}

Expr Builder::begin_independent_for(Expr extent) {
  return state_->open_loop(std::move(extent), LoopKind::Independent);
}

void Builder::begin_while(Expr condition) { state_->open_conditional(StmtKind::While, condition); }
void Builder::begin_if(Expr condition) { state_->open_conditional(StmtKind::If, condition); }

void Builder::begin_else() {
  std::vector<Stmt>& statements = state_->scopes.back().statements;
  if (statements.empty() || statements.back()->kind != StmtKind::If ||
      !is_empty(statements.back()->body[1])) {
    throw InvalidModel("an else must directly follow an if");
  }
  const Stmt branch = statements.back();
  statements.pop_back();
  state_->open(branch);
}

void Builder::end() {
  state_->close_bindings();
  if (state_->scopes.size() == 1) throw InvalidModel("there is no open block to end");
  state_->close();
}

void Builder::loop(Expr extent, const std::function<void(Expr)>& body) {
  body(begin_for(std::move(extent)));
  end();
}

void Builder::loop_while(Expr condition, const std::function<void()>& body) {
  begin_while(std::move(condition));
  body();
  end();
}

void Builder::when(Expr condition, const std::function<void()>& then,
                   const std::function<void()>& otherwise) {
  begin_if(std::move(condition));
  then();
  end();
  if (!otherwise) return;
  begin_else();
  otherwise();
  end();
}

std::vector<Tensor> Builder::finish() {
  state_->check(block());
  state_->close_bindings();
  if (state_->scopes.size() != 1) throw InvalidModel("a block is still open");
  if (state_->definition.outputs.empty()) throw InvalidModel("the builder has declared no output");
  state_->definition.body = block({block(state_->notes), block(state_->scopes[0].statements)});
  state_->is_finished = true;
  return define_statements(state_->definition);
}

std::vector<Tensor> define_statements(Definition definition) {
  definition.depth = checked_depth(definition);
  // The body writes copies without a definition, so that no tensor owns itself.
  const auto shared = std::make_shared<const Definition>(std::move(definition));
  std::vector<Tensor> results;
  for (const Tensor& output : shared->outputs) {
    TensorNode node = *output.operator->();
    node.definition = shared;
    results.emplace_back(std::make_shared<const TensorNode>(std::move(node)));
  }
  return results;
}

}  // namespace tw::te
