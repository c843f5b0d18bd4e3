#include "lower/gpu/pack_arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "ir/walk.h"
#include "runtime/abi.h"

namespace tw::gpu {
namespace {

/// In words of eight bytes. OpenCL takes a tensor as a buffer and an offset.
struct Limit {
  std::size_t words, per_tensor;

  /// One more tensor may receive faults.
  bool admits(const Function& function) const {
    return (function.tensors.size() + 1) * per_tensor + function.scalars.size() <= words;
  }
};

/// A launch, and what the host gives it.
struct Start {
  Launch launch;
  std::map<std::uint64_t, Expr> addresses;  ///< By tensor.
  ExprMap<Expr> offsets;                    ///< The values of the scalars that are added here.
};

Stmt ask_device(const std::string& service, std::vector<Expr> operands) {
  return if_then(call(DType::UInt64, "context." + service, std::move(operands)) == 0,
                 return_status(1));
}

/// As `abi::Context::launch` asks.
Stmt start_on_host(const Start& start) {
  const Function& function = start.launch.function;
  std::vector<Expr> values(start.launch.grid.begin(), start.launch.grid.end());
  for (const Tensor& tensor : function.tensors) values.push_back(start.addresses.at(tensor->id));
  for (const Expr& scalar : function.scalars) values.push_back(substitute(scalar, start.offsets));
  const Tensor list = make_tensor("values", DType::Int64, {values.size()});
  std::vector<Stmt> statements;
  for (std::size_t i = 0; i < values.size(); ++i)
    statements.push_back(store(list, {i}, cast(DType::Int64, values[i])));
  statements.push_back(ask_device("launch", {text(function.name), address_of(list, {0})}));
  return allocate(list, block(statements));
}

/// The inverse, for a statement that starts the launch.
std::optional<Start> as_start(const Stmt& stmt, const Launch& launch) {
  if (stmt->kind != StmtKind::Allocate || stmt->body[0]->body.empty()) return {};
  const std::vector<Stmt>& steps = stmt->body[0]->body;
  if (steps.back()->kind != StmtKind::If) return {};
  bool names_it = false;
  visit(steps.back()->value, [&](const Expr& expr) {
    names_it = names_it || (expr->kind == Kind::Text && expr->name == launch.function.name);
  });
  if (!names_it) return {};
  Start start{launch};
  std::size_t next = launch.grid.size();
  for (const Tensor& tensor : launch.function.tensors)
    start.addresses[tensor->id] = cast(DType::UInt64, steps.at(next++)->value);
  return start;
}

/// A tensor of the same type as another, and where in it that one begins.
using Moves = std::map<std::uint64_t, std::pair<Tensor, Expr>>;

Stmt move_stores(const Stmt& stmt, const Moves& moves) {
  const auto move = stmt->kind == StmtKind::Store ? moves.find(stmt->tensor->id) : moves.end();
  if (move != moves.end())
    return store(move->second.first, {move->second.second + stmt->indices[0]}, stmt->value);
  return map_children(stmt, {}, [&](const Stmt& child) { return move_stores(child, moves); });
}

Stmt move_accesses(const Stmt& stmt, const Moves& moves) {
  const auto move_read = [&](const Expr& expr) {
    const auto move = expr->tensor.defined() ? moves.find(expr->tensor->id) : moves.end();
    if (move == moves.end()) return expr;
    ExprNode node = *expr.operator->();
    node.tensor = move->second.first;
    node.args = {move->second.second + node.args[0]};
    return make_expr(std::move(node));
  };
  return move_stores(transform(stmt, move_read), moves);
}

/// From the first element to the last, since there may be gaps between them.
Expr span_of(const Tensor& tensor) {
  Indices last;
  Expr has_elements = true;
  for (const Expr& size : tensor.shape()) {
    last.push_back(size - 1);
    has_elements = has_elements & (size > 0);
  }
  return simplify(select(has_elements, element_offset(tensor, last) + 1, 0));
}

class Packer {
 public:
  Packer(LoweredKernel& kernel, const ScheduleState& state, Limit limit)
      : kernel_(kernel), limit_(limit), first_free_(aligned(kernel.host.scratch_bytes)) {
    for (const std::vector<Tensor>* tensors : {&state.inputs, &state.outputs}) {
      for (const Tensor& tensor : *tensors) operands_[tensor->id] = tensor;
    }
  }

  /// Rewrites the statement of the host's that starts `launch`.
  Stmt rewrite(const Stmt& stmt, const Launch& launch) {
    std::optional<Start> start = as_start(stmt, launch);
    if (!start)
      return map_children(stmt, {}, [&](const Stmt& child) { return rewrite(child, launch); });
    used_ = first_free_;
    pack_tensors(*start);
    Function& function = start->launch.function;
    const ExprMap<bool> used = as_set(free_names(function.body).variables);
    std::erase_if(function.scalars, [&](const Expr& scalar) { return !used.contains(scalar); });
    if (!limit_.admits(function)) pack_scalars(*start);
    add(*start);
    kernel_.host.scratch_bytes = simplify(max(kernel_.host.scratch_bytes, max(used_, 1)));
    return block({block(std::exchange(before_, {})), block(std::exchange(after_, {}))});
  }

 private:
  static Expr aligned(const Expr& bytes) {
    return simplify(ceil_div(bytes, abi::device_alignment) * abi::device_alignment);
  }

  Expr scratch_at(const Expr& offset) const {
    return address_of(kernel_.host.function.tensors.back(), {offset});
  }

  Expr take(const Expr& bytes) { return std::exchange(used_, simplify(used_ + aligned(bytes))); }

  void add(const Start& start) {
    before_.push_back(start_on_host(start));
    kernel_.launches.push_back(start.launch);
  }

  Expr bytes_of(const Tensor& tensor) const {
    const auto operand = operands_.find(tensor->id);
    return span_of(operand != operands_.end() ? operand->second : tensor) * size_of(tensor.dtype());
  }

  /// Those stay that would cost most to copy: the written, and then the largest.
  void pack_tensors(Start& start) {
    Function& function = start.launch.function;
    const std::size_t kept = limit_.words / limit_.per_tensor / 2;
    if (function.tensors.size() <= kept) return;
    std::set<std::uint64_t> written;
    visit(function.body, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Store) written.insert(stmt->tensor->id);
    });
    std::multimap<std::pair<bool, std::int64_t>, Tensor, std::greater<>> by_cost;
    for (const Tensor& tensor : std::exchange(function.tensors, {})) {
      const std::int64_t size = as_integer(bytes_of(tensor)).value_or(Range::unbounded);
      by_cost.emplace(std::pair{written.contains(tensor->id), size}, tensor);
    }
    std::map<DType, Tensor> packs;
    Moves moves;
    for (const auto& [cost, tensor] : by_cost) {
      if (function.tensors.size() < kept) {
        function.tensors.push_back(tensor);
        continue;
      }
      const Expr bytes = bytes_of(tensor);
      const Expr place = take(bytes);
      const Expr& home = start.addresses.at(tensor->id);
      before_.push_back(ask_device("device_copy", {scratch_at(place), home, bytes}));
      if (cost.first) after_.push_back(ask_device("device_copy", {home, scratch_at(place), bytes}));
      Tensor& pack = packs[tensor.dtype()];
      if (!pack.defined()) {
        pack = function.tensors.emplace_back(make_tensor("packed", tensor.dtype(), {0}));
        start.addresses[pack->id] = scratch_at(0);
      }
      Expr offset = place / size_of(tensor.dtype());
      if (!as_integer(offset)) {
        const Expr& scalar = function.scalars.emplace_back(size_variable("offset"));
        start.offsets[scalar] = std::exchange(offset, scalar);
      }
      moves[tensor->id] = {pack, offset};
    }
    function.body = move_accesses(function.body, moves);
  }

  void pack_scalars(Start& start) {
    Function& function = start.launch.function;
    const std::vector<Expr> scalars = std::exchange(function.scalars, {});
    const Tensor table = make_tensor("sizes", DType::Int64, {scalars.size()});
    function.tensors.push_back(table);
    start.addresses[table->id] = scratch_at(take(8 * std::ssize(scalars)));
    const std::size_t batch = limit_.words - 2 * limit_.per_tensor;
    for (std::size_t first = 0; first < scalars.size(); first += batch) {
      Function filler{fmt::format("{}_sizes{}", function.name, first), {table}};
      std::vector<Stmt> stores;
      for (std::size_t i = first; i < std::min(first + batch, scalars.size()); ++i)
        stores.push_back(store(table, {i}, filler.scalars.emplace_back(scalars[i])));
      filler.body = block(stores);
      add({assign_blocks(std::move(filler)), start.addresses, start.offsets});
    }
    for (std::size_t i = scalars.size(); i-- > 0;)
      function.body = let(scalars[i], table(i), function.body);
  }

  LoweredKernel& kernel_;
  Limit limit_;
  std::map<std::uint64_t, Tensor> operands_;  ///< With their strides.
  Expr first_free_, used_;                    ///< Bytes of the scratch memory.
  std::vector<Stmt> before_, after_;          ///< For the host, up to the launch and after it.
};

}  // namespace

LoweredKernel pack_arguments(LoweredKernel kernel, const ScheduleState& state, DeviceKind device) {
  const Limit limit = device == DeviceKind::Cuda ? Limit{512, 1} : Limit{128, 2};
  Packer packer(kernel, state, limit);
  for (Launch& launch : std::exchange(kernel.launches, {})) {
    if (limit.admits(launch.function)) {
      kernel.launches.push_back(std::move(launch));
    } else {
      kernel.host.function.body = packer.rewrite(kernel.host.function.body, launch);
    }
  }
  return kernel;
}

}  // namespace tw::gpu
