// Summaries of a schedule that need no lowering.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "ir/printer.h"
#include "schedule/state.h"
#include "target/multipliers.h"

namespace tw {
namespace {

std::string remarks(const Iter& iter) {
  std::string text = iter.reduces ? " (reduction)" : "";
  if (iter.multiplier != nullptr) text += fmt::format(" (by {})", iter.multiplier->name);
  if (iter.buffers > 1) text += fmt::format(" ({} buffers)", iter.buffers);
  return text;
}

void outline_stages(const ScheduleState& state, IterId at, int depth, std::string& text) {
  for (const TensorId id : state.order) {
    const Stage& stage = state.stages[id];
    if (stage.compute_at != at) continue;
    int level = depth;
    for (const IterId loop : stage.loops) {
      const Iter& iter = state.iters[loop];
      text += fmt::format("{:{}}{} {}.{}{}:\n", "", 2 * level++, loop_words(iter.kind),
                          stage.tensor.name(), iter.name, remarks(iter));
      outline_stages(state, loop, level, text);
    }
    text += fmt::format("{:{}}{}[...] = ...\n", "", 2 * level, stage.tensor.name());
  }
}

}  // namespace

std::vector<Expr> symbols_of(const ScheduleState& state) {
  std::vector<Stmt> mentions;
  std::set<std::uint64_t> bound{threads()->id};
  const auto mention = [&](const Expr& expr) {
    if (expr.defined()) mentions.push_back(evaluate(expr));
  };
  const auto mention_tensor = [&](const Tensor& tensor) {
    for (const Expr& size : tensor.shape()) mention(size);
    for (const Expr& axis : tensor->address_axes) bound.insert(axis->id);
    mention(tensor->address);
  };
  for (const Stage& stage : state.stages) {
    for (const Tensor& tensor : stage.tensors()) mention_tensor(tensor);
    if (!stage.definition) continue;
    const Stmt statement = mentions.emplace_back(te::as_statement(*stage.definition));
    visit(statement, [&](Stmt stmt) {
      if (stmt->kind == StmtKind::Allocate) mention_tensor(stmt->tensor);
    });
    for (const Expr& axis : all_axes(*stage.definition)) {
      bound.insert(axis->id);
      mention(axis->extent);
    }
    if (const auto& reduction = stage.definition->reduction) {
      bound.insert({reduction->left->id, reduction->right->id});
    }
    for (const Relation& relation : stage.relations) mention(relation.factor);
  }
  for (const Step& step : state.trace) {
    if (!step.variant) continue;
    mention(step.factor);
    std::ranges::for_each(symbols_of(*step.variant), mention);
  }
  std::vector<Expr> symbols = free_names(block(mentions)).variables;
  std::erase_if(symbols, [&](const Expr& variable) { return bound.contains(variable->id); });
  return symbols;
}

std::string structural_key(const ScheduleState& state) {
  Printer printer(true);
  std::string key = printer.print(symbols_of(state));
  for (const Stage& stage : state.stages) {
    for (const Tensor& tensor : stage.tensors()) {
      key += "\n" + printer.declare(tensor);
      if (!tensor->address.defined()) continue;
      key += " at " + printer.print(tensor->address_axes);
      key += " -> " + printer.print(tensor->address);
    }
    if (!stage.definition) continue;
    for (const Expr& axis : all_axes(*stage.definition)) {
      key += " " + printer.print(std::array{axis, axis->extent});
    }
    if (const auto& reduction = stage.definition->reduction) {
      key += " fold " + printer.print(std::array{reduction->left, reduction->right});
    }
    key += "\n" + printer.print(te::as_statement(*stage.definition));
  }
  for (const Tensor& output : state.outputs) key += "\nout " + printer.name(output);
  for (const Step& step : state.trace) {
    key += fmt::format("\n{} {}; {}; {} {}", static_cast<int>(step.kind),
                       fmt::join(step.tensors, " "), fmt::join(step.loops, " "),
                       step.factor.defined() ? printer.print(step.factor) : "",
                       static_cast<int>(step.tail));
    if (step.kind == StepKind::Bind) key += loop_kind_name(bound_kind(step.axis));
    if (step.multiplier != nullptr) key += step.multiplier->name;
    for (const int axis : step.axes) key += fmt::format(" {}", axis);
    if (step.variant) key += " {" + structural_key(*step.variant) + "}";
  }
  return key;
}

std::string outline(const ScheduleState& state) {
  std::string text;
  outline_stages(state, none, 0, text);
  return text;
}

}  // namespace tw
