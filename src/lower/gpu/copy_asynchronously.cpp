// Once loops are unrolled, the stores that one instruction can replace follow each other.
#include <fmt/format.h>

#include <algorithm>

#include "lower/gpu/instructions.h"

namespace tw::gpu {
namespace {

constexpr std::int64_t min_bytes = 4;

bool is_multiple(const Expr& index, std::int64_t lanes) {
  return std::ranges::all_of(Polynomial(index).terms(), [&](const Polynomial::Term& term) {
    return term.coefficient % lanes == 0;
  });
}

bool follows(const Expr& index, const Expr& first, std::int64_t gap) {
  return (Polynomial(index) - Polynomial(first)).as_constant() == gap;
}

class CopyFinder {
 public:
  CopyFinder(const Launch& launch, const std::set<std::uint64_t>& rings,
             const std::set<std::uint64_t>& aligned)
      : launch_(launch), rings_(rings), aligned_(aligned) {}

  Stmt operator()(const Stmt& stmt) const {
    if (stmt->kind != StmtKind::Block && stmt->kind != StmtKind::Store)
      return map_children(stmt, {}, *this);
    std::span<const Stmt> rest = stmt->kind == StmtKind::Block ? stmt->body : std::span(&stmt, 1);
    std::vector<Stmt> result;
    while (!rest.empty()) {
      const std::size_t lanes = count_lanes(rest);
      const bool is_store = rest[0]->kind == StmtKind::Store;
      result.push_back(lanes > 0 ? copy(rest.first(lanes)) : is_store ? rest[0] : (*this)(rest[0]));
      rest = rest.subspan(std::max<std::size_t>(lanes, 1));
    }
    return block(result);
  }

 private:
  std::optional<PlainCopy> as_copy(const Stmt& stmt) const {
    if (stmt->kind != StmtKind::Store || !rings_.contains(stmt->tensor->id)) return std::nullopt;
    const std::optional<PlainCopy> copy = as_plain_copy(stmt->value);
    return copy && is_among(copy->load->tensor, launch_.function.tensors) ? copy : std::nullopt;
  }

  /// How many of the first statements make one copy; 0 if none do.
  std::size_t count_lanes(std::span<const Stmt> run) const {
    const std::optional<PlainCopy> first = as_copy(run[0]);
    if (!first) return 0;
    const Tensor& source = first->load->tensor;
    const Expr& from = first->load->args[0];
    const Expr& to = run[0]->indices[0];
    const std::int64_t size = size_of(source.dtype());
    const std::int64_t widest = aligned_.contains(source->id) ? chunk_bytes / size : 1;
    std::int64_t lanes = 1;
    for (; lanes < std::min(widest, std::ssize(run)); ++lanes) {
      const std::optional<PlainCopy> next = as_copy(run[lanes]);
      if (!next || !same(next->guard, first->guard) || !same(next->load->tensor, source) ||
          !same(run[lanes]->tensor, run[0]->tensor) || !follows(next->load->args[0], from, lanes) ||
          !follows(run[lanes]->indices[0], to, lanes)) {
        break;
      }
    }
    for (std::int64_t fit = widest; fit * size >= min_bytes; fit /= 2) {
      if (fit <= lanes && is_multiple(from, fit) && is_multiple(to, fit)) return fit;
    }
    return 0;
  }

  /// The instruction itself fills in zeros. Anything else is stored as before.
  static Stmt copy(std::span<const Stmt> stores) {
    const auto [guard, load] = *as_plain_copy(stores[0]->value);
    const Expr zero = constant(load.dtype(), 0.0);
    std::vector<Stmt> fills;
    bool are_zeros = true;
    for (const Stmt& stmt : stores) {
      const Expr fill = substitute(stmt->value, {{as_plain_copy(stmt->value)->load, zero}});
      are_zeros = are_zeros && same(fill, zero);
      fills.push_back(store(stmt->tensor, stmt->indices, fill));
    }
    const Expr reads = are_zeros ? guard : Expr(true);
    const Stmt start = evaluate(
        call(DType::Int32, fmt::format("copy_{}_bytes", stores.size() * size_of(load.dtype())),
             {address_of(stores[0]->tensor, stores[0]->indices),
              address_of(load->tensor, {select(reads, load->args[0], 0)}), reads}));
    return are_zeros ? start : if_then(guard, start, block(fills));
  }

  const Launch& launch_;
  const std::set<std::uint64_t>& rings_;
  const std::set<std::uint64_t>& aligned_;
};

}  // namespace

void copy_asynchronously(Launch& launch, const std::set<std::uint64_t>& rings,
                         const std::set<std::uint64_t>& aligned) {
  if (!rings.empty())
    launch.function.body = CopyFinder(launch, rings, aligned)(launch.function.body);
}

}  // namespace tw::gpu
