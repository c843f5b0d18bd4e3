#include "ops/running_totals.h"

#include "ops/family.h"
#include "te/long_sums.h"

namespace tw {

RunningTotals::RunningTotals(te::Builder& builder, const Shape& shape, DType type, bool adds,
                             const Expr& steps)
    : builder_(builder), adds_(adds), totals_(builder.local(shape, compute_type(type), "total")) {
  if (adds && !is_constant(te::is_long_sum(totals_.dtype(), steps), 0)) {
    kept_ = builder.local(shape, totals_.dtype(), "kept");
  }
}

Expr RunningTotals::value(const Indices& at) const {
  return kept_.defined() ? kept_(at) + totals_(at) : totals_(at);
}

void RunningTotals::start(const Expr& value, const Indices& at) const {
  builder_.store(totals_, at, kept_.defined() ? identity() : value);
  if (kept_.defined()) builder_.store(kept_, at, value);
}

void RunningTotals::take(const Expr& term, const Indices& at) const {
  builder_.store(totals_, at, adds_ ? totals_(at) + widen(term) : totals_(at) * widen(term));
}

void RunningTotals::loop(const Expr& steps, const std::function<void(Expr)>& body,
                         const ForEach& for_each) const {
  if (!kept_.defined()) return builder_.loop(steps, body);
  const std::int64_t size = te::block_terms(totals_.dtype());
  builder_.loop(ceil_div(steps, size), [&](const Expr& block) {
    const Expr left = steps - block * size;
    builder_.loop(min(left, size), [&](const Expr& step) { body(block * size + step); });
    // The test is inside `for_each`, since PoCL crashes on a barrier under a test in a loop.
    const auto carry = [&](const Indices& at) {
      builder_.when(left > size, [&] {
        const Expr before = builder_.let(kept_(at));
        builder_.store(kept_, at, value(at));
        builder_.store(totals_, at, te::left_after_carry(totals_(at), before, kept_(at)));
      });
    };
    for_each ? for_each(carry) : carry({});
  });
}

}  // namespace tw
