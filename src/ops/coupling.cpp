// The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by
// pairwise coupling". It minimises p'Qp one coordinate at a time. It stops early, and so does this,
// at the point where LIBSVM does.
#include "ops/coupling.h"

#include "ops/family.h"
#include "tilewright/builder.h"

namespace tw {
namespace {

constexpr int max_rounds = 100;
constexpr double tolerance = 0.005;

/// `q` is a matrix for each row.
Tensors minimise(const Tensor& q) {
  const Expr& classes = q.shape()[1];
  const DType type = q.dtype();
  te::Builder b({q.shape()[0]});
  const Expr row = b.axes()[0];
  const Tensor p = b.output({q.shape()[0], classes}, type, "probabilities");
  const Tensor qp = b.local({classes}, type, "qp");
  const Tensor pqp = b.local({}, type, "pqp");
  const Tensor error = b.local({}, type, "error");
  const Tensor rounds = b.local({}, DType::Int64, "rounds");
  const auto measure = [&] {
    b.store(pqp, {}, cast(type, 0));
    b.store(error, {}, cast(type, 0));
    b.loop(classes, [&](const Expr& i) {
      b.store(qp, {i}, cast(type, 0));
      b.loop(classes, [&](const Expr& j) { b.store(qp, {i}, qp(i) + q(row, i, j) * p(row, j)); });
      b.store(pqp, {}, pqp() + p(row, i) * qp(i));
    });
    b.loop(classes, [&](const Expr& i) { b.store(error, {}, max(error(), abs(qp(i) - pqp()))); });
  };
  const auto improve = [&](const Expr& i) {
    const Expr change = b.let((pqp() - qp(i)) / q(row, i, i));
    const Expr total = change + 1;
    b.store(p, {row, i}, p(row, i) + change);
    b.store(pqp, {}, (pqp() + change * (change * q(row, i, i) + 2 * qp(i))) / (total * total));
    b.loop(classes, [&](const Expr& j) {
      b.store(qp, {j}, (qp(j) + change * q(row, i, j)) / total);
      b.store(p, {row, j}, p(row, j) / total);
    });
  };
  b.loop(classes, [&](const Expr& i) { b.store(p, {row, i}, 1 / cast(type, classes)); });
  b.store(rounds, {}, 0);
  measure();
  b.loop_while((rounds() < max_rounds) & (error() >= tolerance / cast(type, classes)), [&] {
    b.loop(classes, improve);
    measure();
    b.store(rounds, {}, rounds() + 1);
  });
  return b.finish();
}

}  // namespace

Term couple_pairs(const Term& pairs) {
  static const OpRef op = std::make_shared<Op>(
      Op{"couple_pairs", {}, [](OpCall& call) { return minimise(call.inputs[0]); }});
  Composer& composer = pairs.composer();
  const Term against = transpose(pairs, {0, 2, 1});
  const Term classes = iota(composer, pairs.size(1));
  const Term q = where(equal(classes, unsqueeze(classes, 1)), reduce("sum", against * against, {2}),
                       -(pairs * against));
  return composer.apply(op, {q})[0];
}

}  // namespace tw
