// Follows the middle iteration of each loop, and takes it for all.
#include "tune/loop_cost.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "ir/words.h"
#include "lower/lower.h"

namespace tw::tuning {
namespace {

constexpr double unknown = NAN;

// In instructions.
constexpr double function_cost = 16, division_cost = 6;

constexpr double task_cycles = 40;

/// Loads and stores with a stride up to this take whole vectors and shuffles.
constexpr double max_shuffled_stride = 4;

constexpr double first_bytes_per_cycle = 32, private_bytes_per_cycle = 8;

/// Many runs that lie pages apart crowd one another out, and nothing prefetches them.
constexpr double page_bytes = 4096, bytes_of_far_run = 512;

/// A bit for each of the open loops.
using Mask = std::uint64_t;

struct OpenLoop {
  Expr variable;
  double extent;
  LoopKind kind;
};

/// The memory that one load or store touches in the loops that have been closed around it.
struct Access {
  std::uint64_t tensor;
  double tensor_bytes;
  std::vector<double> strides;  ///< In bytes, by open loop.
  double run, runs = 1;         ///< So many runs of so many bytes.
  double least_run = cache_line;

  double bytes() const { return std::min(runs * std::max(run, least_run), tensor_bytes); }

  void widen(double extent) {
    const double stride = strides.back();
    strides.pop_back();
    if (stride <= std::max<double>(run, cache_line)) {
      run += stride * (extent - 1);
    } else {
      runs *= extent;
      if (stride >= page_bytes && extent > 16) least_run = bytes_of_far_run;
    }
  }
};

/// Of one execution of a statement.
struct Work {
  double core_cycles = 0;
  double first_misses = 0, private_misses = 0;  ///< Bytes that come from beyond each cache.
  double code = 0;
  std::vector<Access> accesses;

  void repeat(double times) {
    core_cycles *= times;
    first_misses *= times;
    private_misses *= times;
  }

  void add(const Work& next) {
    core_cycles += next.core_cycles;
    first_misses += next.first_misses;
    private_misses += next.private_misses;
    accesses.insert(accesses.end(), next.accesses.begin(), next.accesses.end());
  }

  double footprint() const {
    std::unordered_map<std::uint64_t, double> tensors;
    for (const Access& access : accesses)
      tensors[access.tensor] = std::max(tensors[access.tensor], access.bytes());
    double total = 0;
    for (const auto& [tensor, bytes] : tensors) total += bytes;
    return total;
  }
};

double apply(Kind kind, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return unknown;
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Sub: return a - b;
    case Kind::Mul: return a * b;
    case Kind::Div: return b == 0 ? 0 : std::floor(a / b);
    case Kind::Mod: return b == 0 ? 0 : a - b * std::floor(a / b);
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    case Kind::Eq: return a == b ? 1 : 0;
    case Kind::Ne: return a != b ? 1 : 0;
    case Kind::Lt: return a < b ? 1 : 0;
    case Kind::Le: return a <= b ? 1 : 0;
    case Kind::And: return a != 0 && b != 0 ? 1 : 0;
    case Kind::Or: return a != 0 || b != 0 ? 1 : 0;
    default: return unknown;
  }
}

class LoopCounter {
 public:
  LoopCounter(const Target& target, int threads) : machine_(target.machine), threads_(threads) {}

  void bind(const Expr& variable, double value) { values_[variable->id] = value; }

  Work count(const Stmt& stmt) {
    if (stmt->kind == StmtKind::For) return count_loop(stmt);
    if (stmt->kind == StmtKind::Store) return count_store(stmt);
    if (stmt->kind == StmtKind::Let) bind(stmt->variable, value_of(stmt->value, unknown));
    if (stmt->kind == StmtKind::Allocate) births_[stmt->tensor->id] = loops_.size();
    const std::size_t untaken = stmt->kind != StmtKind::If            ? stmt->body.size()
                                : value_of(stmt->value, unknown) == 0 ? 0
                                                                      : 1;
    Work total;
    for (std::size_t i = 0; i < stmt->body.size(); ++i) {
      const Work part = count(stmt->body[i]);
      total.code += part.code;
      if (i != untaken) total.add(part);
    }
    return total;
  }

 private:
  /// Whatever data decides is `otherwise`.
  double value_of(const Expr& expr, double otherwise) const {
    ExprMap<double> known;
    const double value = value_of(expr, otherwise, known);
    return std::isnan(value) ? otherwise : value;
  }

  double value_of(const Expr& expr, double otherwise, ExprMap<double>& known) const {
    if (const auto number = as_number(expr)) return *number;
    if (expr->kind == Kind::Var) {
      const auto found = values_.find(expr->id);
      return found == values_.end() || std::isnan(found->second) ? otherwise : found->second;
    }
    const bool is_deep = expr->depth > 8;  // It may share its parts many times over.
    if (is_deep && known.contains(expr)) return known.at(expr);
    const auto operand = [&](int i) { return value_of(expr->args[i], otherwise, known); };
    double value = otherwise;
    if (expr->kind == Kind::Cast) value = operand(0);
    if (expr->kind == Kind::Require) value = operand(1);
    if (expr->kind == Kind::Not) value = apply(Kind::Eq, operand(0), 0);
    if (expr->kind == Kind::Select) {
      const double condition = operand(0);
      if (!std::isnan(condition)) value = operand(condition != 0 ? 1 : 2);
    }
    if (expr->kind >= Kind::Add && expr->kind <= Kind::Or)
      value = apply(expr->kind, operand(0), operand(1));
    if (is_deep) known[expr] = value;
    return value;
  }

  /// A loop whose extent is known only as it runs, as for the new rows of a sliding window, counts
  /// as one iteration.
  Work count_loop(const Stmt& loop) {
    const double given = value_of(loop->value, unknown);
    double extent = given >= 1 ? given : 1;
    // The code for a tail is met in the middle too, where all the rest of its loop would be left.
    if (extent > max_lanes && !as_integer(loop->value)) {
      if (loop->loop == LoopKind::Vectorized) extent = machine_.vector_bytes / 4.0;
      if (loop->loop == LoopKind::Unrolled) extent = 4;
    }
    bind(loop->variable, std::floor((extent - 1) / 2));
    loops_.push_back({loop->variable, extent, loop->loop});
    Work work = count(loop->body[0]);
    loops_.pop_back();

    const double each = work.footprint();
    for (Access& access : work.accesses) access.widen(extent);
    if (loop->loop == LoopKind::Vectorized) return work;
    if (loop->loop == LoopKind::Unrolled) {
      work.code *= extent;
    } else {
      work.core_cycles += loop->loop == LoopKind::Parallel ? task_cycles : 0.5;
    }
    work.repeat(extent);
    // What one iteration leaves in a cache serves the next.
    const auto holds = [&](const Cache& cache) {
      return each < 0.75 * static_cast<double>(cache.bytes());
    };
    if (holds(machine_.first_cache)) work.first_misses = work.footprint();
    if (holds(machine_.private_cache)) work.private_misses = work.footprint();
    if (loop->loop == LoopKind::Parallel) work.repeat(std::ceil(extent / threads_) / extent);
    return work;
  }

  Mask mask_of(const Expr& expr, ExprMap<Mask>& known) const {
    if (const auto found = known.find(expr); found != known.end()) return found->second;
    Mask mask = 0;
    for (const Expr& arg : expr->args) mask |= mask_of(arg, known);
    for (std::size_t i = 0; expr->kind == Kind::Var && i < loops_.size(); ++i) {
      if (same(expr, loops_[i].variable)) mask |= bit(i);
    }
    return known[expr] = mask;
  }

  static Mask bit(std::size_t loop) { return Mask{1} << std::min<std::size_t>(loop, 63); }

  /// The iterations of the innermost unrolled loops that are in `mask`.
  double copies(Mask mask) const {
    double count = 1;
    for (std::size_t i = loops_.size(); i-- > 0;) {
      if (loops_[i].kind == LoopKind::Vectorized) continue;
      if (loops_[i].kind != LoopKind::Unrolled) break;
      if ((mask & bit(i)) != 0) count *= loops_[i].extent;
    }
    return count;
  }

  /// The position of the vectorized loop, if it is in `mask`.
  std::optional<std::size_t> lanes_in(Mask mask) const {
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      if (loops_[i].kind == LoopKind::Vectorized && (mask & bit(i)) != 0) return i;
    }
    return {};
  }

  double vectors(Mask mask, DType type) const {
    const auto lanes = lanes_in(mask);
    if (!lanes) return 1;
    return std::ceil(loops_[*lanes].extent * size_of(type) / machine_.vector_bytes);
  }

  /// Whether an element is in a small array at a place that only unrolling and lanes vary.
  bool is_register(const Tensor& tensor, Mask mask) const {
    const auto birth = births_.find(tensor->id);
    if (birth == births_.end() ||
        bytes_of(tensor) > machine_.vector_registers * machine_.vector_bytes)
      return false;
    for (std::size_t i = birth->second; i < loops_.size(); ++i) {
      const LoopKind kind = loops_[i].kind;
      if ((mask & bit(i)) != 0 && kind != LoopKind::Unrolled && kind != LoopKind::Vectorized)
        return false;
    }
    return true;
  }

  double bytes_of(const Tensor& tensor) const {
    double bytes = size_of(tensor.dtype());
    for (const Expr& size : tensor.shape()) bytes *= value_of(size, 1);
    return bytes;
  }

  /// Notes the memory that an element's load or store touches, and gives its instructions.
  double touch(const Expr& element, ExprMap<Mask>& masks, Work& work) {
    const Mask mask = mask_of(element, masks);
    if (is_register(element->tensor, mask)) return 0;
    const Expr offset = element_offset(element->tensor, element->args);
    const double size = size_of(element.dtype());
    Access access{element->tensor->id, bytes_of(element->tensor), {}, size};
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      double& stride = access.strides.emplace_back();
      if ((mask & bit(i)) == 0 || loops_[i].extent < 2) continue;
      double& position = values_[loops_[i].variable->id];
      const double middle = std::exchange(position, loops_[i].extent - 1);
      const double last = value_of(offset, 0);
      position = 0;
      stride = size * std::abs(last - value_of(offset, 0)) / (loops_[i].extent - 1);
      position = middle;
    }
    double count = 1;
    if (const auto lanes = lanes_in(mask)) {
      bool is_chosen = false;
      visit(offset, [&](const Expr& node) {
        is_chosen = is_chosen || (node->kind == Kind::Load && lanes_in(mask_of(node, masks)));
      });
      const double stride = std::max(access.strides[*lanes] / size, 1.0);
      count = is_chosen || stride > max_shuffled_stride ? loops_[*lanes].extent
                                                        : stride * vectors(mask, element.dtype());
    }
    work.accesses.push_back(std::move(access));
    return count;
  }

  /// The cycles for which each step of a reduction waits, with all that run side by side.
  double latency(const Expr& total, Mask mask) const {
    const auto is_rolled = [](const OpenLoop& loop) {
      return loop.kind != LoopKind::Unrolled && loop.kind != LoopKind::Vectorized;
    };
    const auto inmost = std::find_if(loops_.rbegin(), loops_.rend(), is_rolled);
    if (inmost == loops_.rend() || (mask & bit(loops_.rend() - inmost - 1)) != 0) return 0;
    const double step = is_float(total.dtype()) ? machine_.multiply_add_latency : 1;
    return (step + (is_register(total->tensor, mask) ? 0 : 4)) / copies(mask);
  }

  Work count_store(const Stmt& store) {
    Work work;
    double arithmetic = 0, loads = 0, waiting = 0;
    ExprMap<Mask> masks;
    ExprMap<bool> seen;
    const Expr target = store->tensor(store->indices);
    const Mask stored = mask_of(target, masks);
    const double all = copies(~Mask{0});
    const std::function<void(const Expr&)> add = [&](const Expr& node) {
      if (!node->reads_memory || !seen.emplace(node, true).second) return;
      for (const Expr& arg : node->args) add(arg);
      const Mask mask = mask_of(node, masks);
      const double share = copies(mask) / all;
      const auto is_product = [](const Expr& arg) {
        return (arg->kind == Kind::Mul && is_float(arg.dtype())) || multiplier_of(arg) != nullptr;
      };
      if (node->kind == Kind::Load) {
        loads += share * touch(node, masks, work);
        if (same(node->tensor, store->tensor)) waiting = latency(target, stored);
      } else if (node->kind != Kind::Add || std::ranges::none_of(node->args, is_product)) {
        const bool is_function =
            node->kind == Kind::Math && node->function > Math::Sqrt && node->function < Math::Dot;
        const double each = is_function               ? function_cost
                            : node->kind == Kind::Div ? division_cost
                                                      : 1;
        arithmetic += share * each * vectors(mask, node.dtype());
      }
    };
    add(store->value);
    const double stores = copies(stored) / all * touch(target, masks, work);
    work.code = arithmetic + loads + stores;
    work.core_cycles = std::max({arithmetic / machine_.multiply_add_units,
                                 loads / machine_.loads_per_cycle, stores, waiting, work.code / 3});
    return work;
  }

  const Machine& machine_;
  const double threads_;
  std::vector<OpenLoop> loops_;
  std::unordered_map<std::uint64_t, double> values_;       ///< By variable.
  std::unordered_map<std::uint64_t, std::size_t> births_;  ///< The loops around each allocation.
};

}  // namespace

LoopCost cost_of_loops(const ScheduleState& state, const Sizes& sizes, const Target& target,
                       int threads) {
  const Function function = build_loops(state);
  LoopCounter counter(target, threads);
  for (const Expr& symbol : function.scalars)
    counter.bind(symbol, static_cast<double>(sizes.of(symbol)));
  counter.bind(tw::threads(), threads);
  const Work work = counter.count(function.body);
  const double memory =
      work.first_misses / first_bytes_per_cycle + work.private_misses / private_bytes_per_cycle;
  // Computing and waiting for memory overlap, but never wholly.
  return {std::max(work.core_cycles, memory) + 0.3 * std::min(work.core_cycles, memory), work.code};
}

}  // namespace tw::tuning
