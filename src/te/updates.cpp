#include "te/updates.h"

#include "tilewright/builder.h"

namespace tw::te {
namespace {

constexpr const char* note_call = "starts_as";

/// The most elements of a row that one task, or one block of a GPU, copies.
constexpr std::int64_t piece = 16 * 1024L;

}  // namespace

Tensor start_of_update(const Tensor& source, const std::string& name) {
  Shape pieces = source.shape();
  if (source.rank() > 0) pieces.back() = ceil_div(pieces.back(), piece);
  Builder builder(pieces);
  const Tensor copy = builder.output(source.shape(), source.dtype(), name);
  Indices at = builder.axes();
  if (source.rank() > 0) {
    const Expr first = at.back() * piece;
    at.back() = first + builder.begin_independent_for(min(source.shape().back() - first, piece));
  }
  builder.store(copy, at, source(at));
  if (source.rank() > 0) builder.end();
  return builder.finish()[0];
}

Stmt as_note(const Update& update) {
  const Indices origin(update.result.rank(), 0);
  return tw::evaluate(call(DType::Int32, note_call,
                           {address_of(update.result, origin), address_of(update.start, origin)}));
}

std::optional<Update> as_update(const Stmt& stmt) {
  if (stmt->kind != StmtKind::Evaluate || stmt->value->name != note_call) return std::nullopt;
  return Update{stmt->value->args[0]->tensor, stmt->value->args[1]->tensor};
}

std::vector<Update> updates_of(const Definition& definition) {
  std::vector<Update> updates;
  if (!definition.body) return updates;
  visit(definition.body, [&](const Stmt& stmt) {
    if (const auto update = as_update(stmt)) updates.push_back(*update);
  });
  return updates;
}

}  // namespace tw::te
