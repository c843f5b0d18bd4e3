// The table of steps. A row is all that a step needs to be written as JSON, read back and printed
// as Python.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "schedule/state.h"

namespace tw {

struct StepForm {
  static constexpr int any = -1;
  enum class Gives : std::uint8_t { Nothing, Loops, Stage };

  StepKind kind;
  std::string_view name;                ///< In a trace.
  int stages = 0, loops = 0, axes = 0;  ///< How many it takes.

  /// Python's keywords for these operands. A step has a factor only if that has a keyword.
  std::string_view factor_keyword, axes_keyword;
  bool may_lack_factor = false;
  bool has_tail = false;

  std::string_view method;       ///< Python's, if it is not `name`.
  Gives gives = Gives::Nothing;  ///< All the loops that it makes, or the last stage.
};

// clang-format off
inline constexpr auto step_forms = std::to_array<StepForm>({
    {.kind = StepKind::Split, .name = "split", .loops = 1, .factor_keyword = "factor",
     .has_tail = true, .gives = StepForm::Gives::Loops},
    {.kind = StepKind::SplitInto, .name = "split_into", .loops = 1, .factor_keyword = "nparts",
     .has_tail = true, .method = "split", .gives = StepForm::Gives::Loops},
    {.kind = StepKind::Fuse, .name = "fuse", .loops = 2, .gives = StepForm::Gives::Loops},
    {.kind = StepKind::Reorder, .name = "reorder", .loops = StepForm::any},
    {.kind = StepKind::ComputeAt, .name = "compute_at", .stages = 1, .loops = 1},
    {.kind = StepKind::ComputeRoot, .name = "compute_root", .stages = 1},
    {.kind = StepKind::StoreAt, .name = "store_at", .stages = 1, .loops = 1},
    {.kind = StepKind::StoreRoot, .name = "store_root", .stages = 1},
    {.kind = StepKind::ComputeInline, .name = "compute_inline", .stages = 1},
    {.kind = StepKind::CacheRead, .name = "cache_read", .stages = StepForm::any,
     .axes = StepForm::any, .factor_keyword = "panel", .axes_keyword = "order",
     .may_lack_factor = true, .gives = StepForm::Gives::Stage},
    {.kind = StepKind::CacheWrite, .name = "cache_write", .stages = 1,
     .gives = StepForm::Gives::Stage},
    {.kind = StepKind::Rfactor, .name = "rfactor", .loops = 1, .axes = 1, .axes_keyword = "axis",
     .gives = StepForm::Gives::Stage},
    {.kind = StepKind::NarrowSearch, .name = "narrow_search", .stages = 1},
    {.kind = StepKind::Vectorize, .name = "vectorize", .loops = 1},
    {.kind = StepKind::Unroll, .name = "unroll", .loops = 1},
    {.kind = StepKind::Parallel, .name = "parallel", .loops = 1},
    {.kind = StepKind::Bind, .name = "bind", .loops = 1},
    {.kind = StepKind::Prefetch, .name = "prefetch", .stages = 1, .loops = 2},
    {.kind = StepKind::Specialize, .name = "specialize", .factor_keyword = "condition"},
    {.kind = StepKind::Tensorize, .name = "tensorize", .loops = 1},
    {.kind = StepKind::Pipeline, .name = "pipeline", .loops = 1, .factor_keyword = "buffers"},
});
// clang-format on

inline const StepForm& form_of(StepKind kind) {
  return *std::ranges::find(step_forms, kind, &StepForm::kind);
}

}  // namespace tw
