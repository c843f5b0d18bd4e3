// The passes in order, and the function on the host that starts their results.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "lower/gpu/instructions.h"
#include "runtime/abi.h"
#include "target/multipliers.h"

namespace tw::gpu {
namespace {

/// Drops what only a CPU has. Vectors come back later, from the unrolled accesses.
Stmt without_cpu_hints(const Stmt& stmt) {
  if (stmt->kind == StmtKind::Prefetch) return block();
  const Stmt result = map_children(stmt, {}, without_cpu_hints);
  if (stmt->loop != LoopKind::Vectorized && stmt->loop != LoopKind::Parallel) return result;
  return for_loop(result->variable, result->value, result->body[0],
                  stmt->loop == LoopKind::Vectorized ? LoopKind::Unrolled : LoopKind::Serial);
}

using Swizzles = std::map<std::uint64_t, Swizzle>;

Stmt swizzle_rows(const Stmt& stmt, const Swizzles& swizzles) {
  const Stmt result =
      map_children(stmt, {}, [&](const Stmt& child) { return swizzle_rows(child, swizzles); });
  if (stmt->kind != StmtKind::Allocate || !swizzles.contains(stmt->tensor->id)) return result;
  const Tensor& tensor = stmt->tensor;
  const Swizzle& swizzle = swizzles.at(tensor->id);
  if (swizzle.count == 1) return result;
  const std::int64_t lanes = chunk_bytes / size_of(tensor.dtype());
  return redirect(result, tensor, tensor, [&](Indices at) {
    const Expr row = flatten_index(std::span(at).first(at.size() - 1), tensor.shape());
    const Expr chunk =
        (at.back() / lanes) ^ (row / swizzle.period % swizzle.count * swizzle.stride);
    at.back() = chunk * lanes + at.back() % lanes;
    return at;
  });
}

/// Lengthens the rows of a block's arrays by one vector where that makes them an odd number of
/// vectors long. A column then lies in different banks of shared memory.
Stmt pad_rows(const Stmt& stmt, bool in_block, const Swizzles& swizzles,
              std::map<std::uint64_t, Tensor>& replacements) {
  if (stmt->kind == StmtKind::For && is_thread(stmt->loop)) return stmt;
  in_block = in_block || (stmt->kind == StmtKind::For && is_block(stmt->loop));
  const Stmt result = map_children(stmt, {}, [&](const Stmt& child) {
    return pad_rows(child, in_block, swizzles, replacements);
  });
  if (stmt->kind != StmtKind::Allocate || !in_block || stmt->tensor.rank() < 2) return result;
  const Tensor& tensor = stmt->tensor;
  if (swizzles.contains(tensor->id)) return result;
  const std::int64_t lanes = abi::device_alignment / size_of(tensor.dtype());
  const auto row = as_integer(tensor.shape().back());
  if (!row || *row % (2 * lanes) != 0 || is_constant(product(tensor.shape()), *row)) return result;
  Tensor& padded = replacements[tensor->id];  // The cases of a tail repeat an allocation.
  Shape shape = tensor.shape();
  shape.back() = *row + lanes;
  if (!padded.defined()) padded = make_tensor(tensor.name(), tensor.dtype(), shape);
  return allocate(padded, redirect(result->body[0], tensor, padded, std::identity()));
}

class KernelLowerer {
 public:
  KernelLowerer(Function function, const Target& target, const std::vector<bool>& aligned)
      : function_(std::move(function)), target_(target) {
    for (std::size_t i = 0; i < function_.tensors.size(); ++i) {
      const Tensor& tensor = function_.tensors[i];
      addresses_[tensor->id] = address_of(tensor, {0});
      if (aligned[i]) aligned_.insert(tensor->id);
    }
  }

  LoweredKernel run() {
    divide(function_.body);
    function_.tensors.push_back(scratch_);
    function_.body = block(starts_);
    verify(function_);
    return {{std::move(function_), scratch_bytes_}, std::move(launches_)};
  }

 private:
  /// Only the end of a launch makes blocks wait for each other, so each nest of them gets its own.
  void divide(const Stmt& stmt) {
    if (stmt->kind == StmtKind::Allocate && has_loop(stmt, is_block)) {
      const Expr outside = used_;
      put_in_scratch(stmt->tensor);
      divide(stmt->body[0]);
      used_ = outside;
      return;
    }
    if (stmt->kind == StmtKind::If && !stmt->value->reads_memory) return choose(stmt);
    if (stmt->kind != StmtKind::Block) return add_launch(stmt);
    std::vector<Stmt> serial;
    for (const Stmt& child : stmt->body) {
      if (!has_loop(child, is_block)) {
        serial.push_back(child);
        continue;
      }
      add_launch(block(std::exchange(serial, {})));
      divide(child);
    }
    add_launch(block(serial));
  }

  /// The host chooses among variants, each of which has its own launches and scratch memory.
  void choose(const Stmt& branch) {
    std::vector<Stmt> starts = std::exchange(starts_, {});
    const Expr before = scratch_bytes_;
    const Expr given = given_;
    std::vector<std::pair<Stmt, Expr>> sides;
    for (const Stmt& side : branch->body) {
      given_ = given & (sides.empty() ? branch->value : !branch->value);
      divide(side);
      sides.emplace_back(block(std::exchange(starts_, {})), std::exchange(scratch_bytes_, before));
    }
    given_ = given;
    starts.push_back(if_then(branch->value, sides[0].first, sides[1].first));
    starts_ = std::move(starts);
    scratch_bytes_ = same(sides[0].second, sides[1].second)
                         ? sides[0].second
                         : max(select(branch->value, sides[0].second, sides[1].second), 1);
  }

  void put_in_scratch(const Tensor& tensor) {
    addresses_[tensor->id] = address_of(scratch_, {used_});
    aligned_.insert(tensor->id);
    const Expr bytes = max(tensor.shape()[0], 0) * size_of(tensor.dtype());
    used_ = simplify(used_ + ceil_div(bytes, cache_line) * cache_line);
    scratch_bytes_ = simplify(max(scratch_bytes_, max(used_, 1)));
  }

  void add_launch(const Stmt& body) {
    if (is_empty(body)) return;
    Launch launch = assign_blocks({fmt::format("{}_{}", function_.name, launches_.size()),
                                   free_names(body).tensors, function_.scalars, body});
    launch.given = given_;
    assign_threads(launch);
    const Expr outside = used_;
    for (const Tensor& tensor : place_memory(launch, target_.gpu.shared_bytes)) {
      put_in_scratch(launch.function.tensors.emplace_back(tensor));
    }
    used_ = outside;
    const std::set<std::uint64_t> rings = asynchronous_rings(launch);
    place_barriers(launch);
    copy_asynchronously(launch, rings, aligned_);
    for (const Tensor& tensor : launch.shared) aligned_.insert(tensor->id);
    launch.function.body = vectorize_accesses(launch.function.body, aligned_);
    starts_.push_back(start(launch));
    launches_.push_back(std::move(launch));
  }

  std::set<std::uint64_t> asynchronous_rings(const Launch& launch) const {
    std::set<std::uint64_t> rings;
    if (!has_asynchronous_copies(target_)) return rings;
    visit(launch.function.body, [&](const Stmt& stmt) {
      for (const Tensor& ring : rings_of(stmt)) {
        if (is_among(ring, launch.shared)) rings.insert(ring->id);
      }
    });
    return rings;
  }

  Stmt start(const Launch& launch) const {
    std::vector<Expr> values(launch.grid.begin(), launch.grid.end());
    for (const Tensor& tensor : launch.function.tensors)
      values.push_back(addresses_.at(tensor->id));
    values.insert(values.end(), launch.function.scalars.begin(), launch.function.scalars.end());
    const Tensor list = make_tensor("values", DType::Int64, {values.size()});
    std::vector<Stmt> statements;
    for (std::size_t i = 0; i < values.size(); ++i) {
      statements.push_back(store(list, {i}, cast(DType::Int64, values[i])));
    }
    const Expr started =
        call(DType::UInt64, "context.launch", {text(launch.function.name), address_of(list, {0})});
    statements.push_back(if_then(started == 0, return_status(1)));
    return allocate(list, block(statements));
  }

  Function function_;
  const Target& target_;
  std::map<std::uint64_t, Expr> addresses_;  ///< Of all that is in global memory, by id.
  std::set<std::uint64_t> aligned_;
  Tensor scratch_ = make_tensor("scratch", DType::UInt8, {0});
  Expr given_ = true;
  Expr used_ = integer(DType::Int64, 0);
  Expr scratch_bytes_ = integer(DType::Int64, 0);
  std::vector<Launch> launches_;
  std::vector<Stmt> starts_;
};

}  // namespace

LoweredKernel lower(const ScheduleState& state, const std::string& name, const Target& target,
                    const std::vector<bool>& aligned) {
  DeviceInstructions instructions(target);
  Function function = build_loops(state, instructions);
  function.name = name;
  std::map<std::uint64_t, Tensor> padded;
  function.body = without_cpu_hints(substitute(function.body, {{threads(), 1}}));
  function.body = swizzle_rows(function.body, instructions.swizzles());
  function.body = pad_rows(function.body, false, instructions.swizzles(), padded);
  function = flatten(std::move(function));
  function.body = expand_halves(unroll(function.body), target.device == DeviceKind::Cuda,
                                warp_multiplier(target, DType::BFloat16) != nullptr);
  function.body = expand_math(function.body);
  verify(function);
  return KernelLowerer(std::move(function), target, aligned).run();
}

}  // namespace tw::gpu
