// The machine code says what happens in each loop, and the lowered loops and the schedule say why.
#include "driver/code_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "codegen/inspect.h"
#include "driver/loop_reasons.h"
#include "ir/walk.h"
#include "ir/words.h"
#include "support/text.h"
#include "target/multipliers.h"

namespace tw {
namespace {

/// So many scalar stores to one stage are an unrolled loop, and not the result of one row.
constexpr std::size_t unrolled_stores = 4;

bool is_vector(const Stmt& stmt) {
  return stmt->kind == StmtKind::For && stmt->loop == LoopKind::Vectorized;
}

bool is_loop(const Stmt& stmt) {
  return stmt->kind == StmtKind::For || stmt->kind == StmtKind::While;
}

/// Whether any statement below `stmt` meets the condition.
bool holds(const Stmt& stmt, const std::function<bool(const Stmt&)>& condition) {
  return std::ranges::any_of(
      stmt->body, [&](const Stmt& child) { return condition(child) || holds(child, condition); });
}

bool is_parallel(const Stmt& stmt) {
  return stmt->kind == StmtKind::For && stmt->loop == LoopKind::Parallel;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Whether one of LLVM's names for memory stands for the tensor.
bool is_named(const Tensor& tensor, bool is_parameter, const std::set<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    const bool is_own = name.starts_with(tensor.name()) &&
                        name.find_first_not_of("0123456789", tensor.name().size()) == name.npos;
    return is_own || (!is_parameter && (name.empty() || name.starts_with("scratch")));
  });
}

/// Remarks on the code that runs for some sizes.
class Remarks {
 public:
  Remarks(const Function& function, const LoopReasons& reasons, const CodeFacts& facts,
          const Target& target)
      : function_(function), reasons_(reasons), facts_(facts), target_(target) {}

  std::vector<std::string> on(const Stmt& body) && {
    walk(body);
    summarize();
    std::ranges::stable_sort(lines_, {}, [](const std::string& line) { return line.substr(0, 8); });
    return std::move(lines_);
  }

 private:
  struct Width {
    std::int64_t lanes = 0;
    DType type = DType::Bool;  ///< The widest that is loaded or stored by lanes.
  };

  /// Of all the copies that lowering made of an innermost loop.
  struct Spills {
    int copies = 0, spilling = 0;
    LoopCode worst;
  };

  /// A tensor's identity, and whether it is stored.
  using Use = std::pair<std::uint64_t, bool>;

  void summarize() {
    std::map<std::pair<std::int64_t, DType>, std::vector<std::string>> by_width;
    for (const auto& [stage, width] : widths_)
      by_width[{width.lanes, width.type}].push_back(quote(stage));
    for (const auto& [width, stages] : by_width) {
      const auto [lanes, type] = width;
      add("vector", fmt::format("{}: {} of {}, or {} bytes, where a register holds {}",
                                join(stages), counted(lanes, "lane"), dtype_name(type),
                                lanes * size_of(type), target_.vector_bytes()));
    }
    for (const auto& [text, use] : gathers_) {
      add(use.second ? "scatter" : "gather",
          plain_.contains(use) ? text + "; other code moves whole vectors of it" : text);
    }
    for (const auto& [loop, spills] : spills_) {
      if (spills.spilling == 0) continue;
      const LoopCode& code = spills.worst;
      const std::string copies =
          spills.copies == 1 ? ""
                             : fmt::format("; {} of its {} copies spill, and this is the worst",
                                           spills.spilling, spills.copies);
      add("spill", fmt::format("{} has {} to the stack and {} from it, {} of them of vectors{}",
                               loop, counted(code.spills, "store"), counted(code.reloads, "load"),
                               code.vector_moves, copies));
    }
  }

  void add(std::string_view kind, std::string_view text) {
    std::string line = fmt::format("{:9} {}", kind, text);
    if (seen_.insert(line).second) lines_.push_back(std::move(line));
  }

  void walk(const Stmt& stmt) {
    if (is_vector(stmt)) {
      note_vector(stmt);
    } else if (is_loop(stmt)) {
      note_threads(stmt);
      note_scalars(stmt);
      note_code(stmt);
      around_.push_back(stmt);
      for (const Stmt& child : stmt->body) walk(child);
      around_.pop_back();
    } else {
      for (const Stmt& child : stmt->body) walk(child);
    }
  }

  void note_threads(const Stmt& loop) {
    if (is_parallel(loop)) {
      const auto tasks = as_integer(loop->value);
      add("parallel",
          fmt::format("{} has {}", reasons_.name(loop),
                      tasks ? counted(*tasks, "task") : "as many tasks as the run decides"));
      if (around_.empty()) return;
      add("serial", fmt::format("{} is outside the parallel loop {}, so the threads wait for one "
                                "another in each of its iterations",
                                reasons_.name(around_.back()), reasons_.name(loop)));
    } else if (around_.empty() && !holds(loop, is_parallel)) {
      const std::vector<Tensor> results = results_of(loop);
      const auto stage =
          std::ranges::find_if(results, [&](const Tensor& t) { return reasons_.has_stage(t); });
      if (stage == results.end()) {
        add("serial", reasons_.name(loop) + " runs on one thread");
      } else {
        add("serial", fmt::format("{} runs on one thread: {}", quote(reasons_.owner(*stage)),
                                  reasons_.why_serial(*stage)));
      }
    }
  }

  void note_scalars(const Stmt& loop) {
    if (!holds(loop, is_loop)) {
      if (results_of(loop).empty()) return;
      add("scalar", fmt::format("{}: {}", reasons_.name(loop), reasons_.why_scalar(loop)));
      return note_operations(loop);
    }
    std::map<std::uint64_t, ExprMap<Tensor>> elements;
    const std::function<void(const Stmt&)> note = [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Store)
        elements[stmt->tensor->id].emplace(stmt->indices[0], stmt->tensor);
      if (!is_loop(stmt)) std::ranges::for_each(stmt->body, note);
    };
    note(loop->body[0]);
    for (const auto& [id, stores] : elements) {
      const Tensor& stage = stores.begin()->second;
      if (stores.size() < unrolled_stores || !reasons_.has_stage(stage) ||
          reasons_.owner(stage) != stage.name()) {
        continue;
      }
      add("scalar", fmt::format("{} is unrolled into {} scalar stores in {}", quote(stage.name()),
                                stores.size(), reasons_.name(loop)));
    }
  }

  /// What the assembly shows. Spills and divisions outside the innermost loops cost little.
  void note_code(const Stmt& loop) {
    const auto found = facts_.loops.find(loop.get());
    if (found == facts_.loops.end()) return;
    const LoopCode& code = found->second;
    if (!code.calls.empty()) {
      add("call", fmt::format("{} calls the C library for each element: {}", reasons_.name(loop),
                              fmt::join(code.calls, ", ")));
    }
    if (holds(loop, [](const Stmt& inner) { return is_loop(inner) && !is_vector(inner); })) return;
    const auto cost = [](const LoopCode& c) {
      return std::pair(c.vector_moves, c.spills + c.reloads);
    };
    Spills& spills = spills_[reasons_.name(loop)];
    ++spills.copies;
    if (code.spills + code.reloads > 0) ++spills.spilling;
    if (cost(code) > cost(spills.worst)) spills.worst = code;
    if (code.divisions > 0) {
      add("divide", fmt::format("{} has {} of integers, by a number that is not constant",
                                reasons_.name(loop), counted(code.divisions, "scalar division")));
    }
  }

  void note_operations(const Stmt& loop) {
    std::set<const Multiplier*> rows;
    bool checks = false;
    visit_distinct(loop, [&](const Expr& node) {
      checks = checks || node->kind == Kind::Require;
      if (const Multiplier* row = multiplier_of(node)) rows.insert(row);
    });
    if (checks) add("check", reasons_.name(loop) + " checks an index in each iteration");
    for (const Multiplier* row : rows) {
      const auto is_emitted = [&](const Multiplier::Form& form) {
        const auto next = facts_.intrinsics.lower_bound(std::string(form.intrinsic));
        return next != facts_.intrinsics.end() && next->starts_with(form.intrinsic);
      };
      const std::string loop_name = reasons_.name(loop);
      add("multiply",
          std::ranges::any_of(row->forms, is_emitted)
              ? fmt::format("{} uses {}", loop_name, row->name)
              : fmt::format("{} has plain arithmetic in place of {}, {}", loop_name, row->name,
                            row->form_on(target_) == nullptr ? "which the target lacks"
                                                             : "whose lanes it does not have"));
    }
  }

  void note_vector(const Stmt& loop) {
    const std::string name = reasons_.name(loop);
    std::vector<Stmt> hosts = around_;
    visit(loop, [&](const Stmt& inner) {
      if (is_vector(inner) || !is_loop(inner)) return;
      hosts.push_back(inner);
      note_code(inner);
    });
    note_operations(loop);

    std::set<Use> plain;
    Width width{as_integer(loop->value).value_or(0)};
    const auto note_use = [&](const Tensor& tensor, bool is_store, const Expr& index) {
      if (!uses(index, loop->variable)) return;
      plain.emplace(tensor->id, is_store);
      if (size_of(tensor.dtype()) >= size_of(width.type)) width.type = tensor.dtype();
    };
    visit_distinct(loop, [&](const Expr& node) {
      if (node->kind == Kind::Load) note_use(node->tensor, false, node->args[0]);
    });
    visit(loop, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Store) note_use(stmt->tensor, true, stmt->indices[0]);
    });
    for (const Tensor& result : results_of(loop)) {
      if (!reasons_.has_stage(result)) continue;
      Width& widest = widths_[reasons_.owner(result)];
      if (width.lanes > widest.lanes) widest = width;
    }

    for (const auto& [tensor, is_store, why] : scattered_accesses(loop)) {
      if (!is_emitted_apart(tensor, is_store, hosts)) continue;
      const Use use{tensor->id, is_store};
      plain.erase(use);
      gathers_.emplace(fmt::format("{} {} {} lane by lane: {}", name, is_store ? "writes" : "reads",
                                   quote(tensor.name()), why),
                       use);
    }
    plain_.merge(plain);
  }

  /// Lanes that lie near one another are loaded together and shuffled, so only the code can tell.
  /// A load may have been hoisted into any of the loops around it.
  bool is_emitted_apart(const Tensor& tensor, bool is_store, std::vector<Stmt> hosts) const {
    hosts.emplace_back();
    return std::ranges::any_of(hosts, [&](const Stmt& host) {
      const auto found = facts_.loops.find(host.get());
      return found != facts_.loops.end() &&
             is_named(tensor, is_among(tensor, function_.tensors),
                      is_store ? found->second.scattered : found->second.gathered);
    });
  }

  const Function& function_;
  const LoopReasons& reasons_;
  const CodeFacts& facts_;
  const Target& target_;

  std::vector<Stmt> around_;
  std::map<std::string, Width> widths_;
  std::map<std::string, Use> gathers_;
  std::set<Use> plain_;
  std::map<std::string, Spills> spills_;
  std::set<std::string> seen_;
  std::vector<std::string> lines_;
};

/// The statements that the tests of sizes at a kernel's start choose among, each with its heading.
void find_variants(const Stmt& stmt, const std::string& heading,
                   std::vector<std::pair<std::string, Stmt>>& variants) {
  if (stmt->kind == StmtKind::Let) return find_variants(stmt->body[0], heading, variants);
  if (stmt->kind != StmtKind::If || is_empty(stmt->body[1])) {
    variants.emplace_back(heading, stmt);
    return;
  }
  const bool is_inside = heading.starts_with("where");
  const std::string condition = printable(to_string(stmt->value));
  find_variants(stmt->body[0], (is_inside ? heading + " and " : "where ") + condition, variants);
  find_variants(stmt->body[1], is_inside ? heading : "otherwise", variants);
}

}  // namespace

std::string report_kernel(const Function& function, const Schedule& schedule,
                          const Target& target) {
  const CodeFacts facts = inspect_code(function, target);
  const LoopReasons reasons(state_of(schedule));
  std::vector<std::pair<std::string, Stmt>> variants;
  find_variants(function.body, "", variants);
  std::string text;
  for (const auto& [heading, body] : variants) {
    text += fmt::format("loops of {}{}{}:\n", function.name, heading.empty() ? "" : ", ", heading);
    for (const std::string& line : Remarks(function, reasons, facts, target).on(body))
      text += "  " + line + "\n";
  }
  return text;
}

}  // namespace tw
