// Each thread totals a chunk of the row, and then goes through it again from the total of the
// chunks before.
#include "ops/family.h"
#include "ops/ops.h"
#include "ops/ranking.h"
#include "ops/running_totals.h"
#include "strategy/estimate.h"
#include "strategy/gpu/implementations.h"
#include "strategy/gpu/loops.h"

namespace tw::gpu {
namespace {

/// A shorter row takes one thread no longer than combining the chunks would.
constexpr std::int64_t min_length = 2 * block_threads;

Tensors by_chunks(OpCall& call) {
  const Tensor& x = call.inputs[0];
  const int axis = axis_of(call, x.rank());
  const Expr& length = x.shape()[axis];
  const Shape rows = replaced(x.shape(), axis, 1);
  if (typical(length) < min_length || typical(product(rows)) >= busy_threads({})) {
    return find_op("cumulative")->define(call);
  }
  const bool adds = call.attrs.text("kind") == "sum";
  const DType type = compute_type(x.dtype());
  const Expr identity = cast(type, adds ? 0 : 1);
  const Expr chunk_length = ceil_div(length, block_threads);

  te::Builder builder(rows);
  const Tensor result = builder.output(x.shape(), x.dtype(), "cumulative");
  const Tensor starts = builder.local({block_threads + 1}, type, "starts");
  const auto go_through = [&](const Expr& chunk, const Expr& start, bool stores) {
    const RunningTotals total(builder, {}, type, adds, length);
    total.start(start);
    total.loop(clamp(length - chunk * chunk_length, 0, chunk_length), [&](const Expr& i) {
      const Expr step = chunk * chunk_length + i;
      const Indices at = replaced(builder.axes(), axis,
                                  call.attrs.integer("reverse") != 0 ? length - 1 - step : step);
      const Expr before = builder.let(total.value());
      total.take(x(at));
      const Expr value = call.attrs.integer("exclusive") != 0 ? before : total.value();
      if (stores) builder.store(result, at, cast(x.dtype(), value));
    });
    return total.value();
  };
  independent_loop(builder, block_threads, [&](const Expr& chunk) {
    builder.store(starts, {chunk + 1}, go_through(chunk, identity, false));
  });
  builder.store(starts, {0}, identity);
  builder.loop(block_threads, [&](const Expr& i) {
    builder.store(starts, {i + 1}, adds ? starts(i) + starts(i + 1) : starts(i) * starts(i + 1));
  });
  independent_loop(builder, block_threads,
                   [&](const Expr& chunk) { go_through(chunk, starts(chunk), true); });
  return builder.finish();
}

}  // namespace

Op parallel_cumulative() { return {.name = "cumulative", .define = by_chunks}; }

}  // namespace tw::gpu
