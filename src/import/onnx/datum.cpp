#include "import/onnx/datum.h"

#include <algorithm>

#include "ir/simplify.h"
#include "tilewright/error.h"

namespace tw::onnx {
namespace {

/// Leaves a loop that is being built, since its body has shown that it must carry more.
struct Outgrown {};

bool is_older(const Expr& size, const Expr& mark) {
  bool all = true;
  visit(size,
        [&](const Expr& node) { all = all && (node->kind != Kind::Var || node->id < mark->id); });
  return all;
}

Data unpack_all(const std::vector<Carrier>& carriers, Terms::const_iterator& next) {
  Data data;
  for (const Carrier& carrier : carriers) data.push_back(carrier.unpack(next));
  return data;
}

Terms pack_all(Composer& composer, const std::vector<Carrier>& carriers, const Data& data) {
  Terms tensors;
  for (std::size_t i = 0; i < data.size(); ++i) carriers[i].pack(composer, data[i], tensors);
  return tensors;
}

}  // namespace

Datum::Datum(const Term& value) : tensor(value) {
  if (value.defined()) type = value.value();
}

Data as_data(const Terms& tensors) { return {tensors.begin(), tensors.end()}; }

Terms as_tensors(const Data& data) {
  Terms tensors;
  for (const Datum& datum : data) {
    if (datum.items) throw InvalidModel("expected a tensor, not a sequence or an optional");
    if (datum.rank.defined()) datum.tensor.composer().refuse_unknown("a rank", datum.rank);
    tensors.push_back(datum.tensor);
  }
  return tensors;
}

Carrier::Carrier(const Datum& first, Expr mark)
    : mark_(std::move(mark)),
      is_collection_(first.items.has_value()),
      has_four_bits_(first.has_four_bits),
      wraps_tensor_(first.wraps_tensor),
      may_be_absent_(first.wraps_tensor || !is_constant(first.is_present, 1)),
      varies_in_rank_(first.rank.defined()),
      tensor_(first.type),
      outside_(first.items.value_or(Sequence())) {}

bool Carrier::absorb(ItemType type) {
  for (Expr& size : type.sizes) {
    if (size.defined() && !is_older(size, mark_)) size = Expr();
  }
  const auto count_known = [&] {
    return type_ ? std::ranges::count_if(type_->sizes, &Expr::defined) : -1;
  };
  const std::int64_t before = count_known();
  type_ = type_ ? common_type(*type_, type) : type;
  return count_known() != before;
}

bool Carrier::widen(const Datum& other, bool is_loop) {
  if (!is_collection_ && !other.items) {
    if (is_loop) return false;
    if (other.type.dtype != tensor_.dtype) throw InvalidModel("the branches give different types");
    varies_in_rank_ =
        varies_in_rank_ || other.rank.defined() || other.type.rank() != tensor_.rank();
    if (other.type.rank() > tensor_.rank()) tensor_ = other.type;
    return false;
  }
  const auto flags = [&] {
    return std::tuple(is_collection_, wraps_tensor_, may_be_absent_, outside_.size());
  };
  const auto before = flags();
  bool has_grown = false;
  wraps_tensor_ = wraps_tensor_ || !is_collection_ || !other.items || other.wraps_tensor;
  may_be_absent_ = may_be_absent_ || other.wraps_tensor || !is_constant(other.is_present, 1);
  if (wraps_tensor_ && !may_be_absent_)
    throw InvalidModel("a tensor takes the place of a sequence");
  if (!std::exchange(is_collection_, true)) absorb({tensor_.dtype, tensor_.shape});
  if (!other.items) has_grown = absorb({other.type.dtype, other.type.shape});

  const Sequence pieces = other.items.value_or(Sequence());
  auto kept = std::ranges::mismatch(outside_, pieces).in1 - outside_.begin();
  if (is_loop && kept < std::ssize(outside_)) kept = 0;
  for (const Sequence* list : {&std::as_const(outside_), &pieces}) {
    for (const PieceRef& piece : std::span(*list).subspan(kept))
      has_grown = absorb(piece->type) || has_grown;
  }
  outside_.resize(kept);
  return has_grown || flags() != before;
}

void Carrier::pack(Composer& composer, const Datum& datum, Terms& tensors) const {
  if (!is_collection_ && !varies_in_rank_) return tensors.push_back(as_tensors({datum})[0]);
  if (!is_collection_) {
    // The rank travels as a size of an empty tensor.
    const Expr rank = datum.rank.defined() ? datum.rank : Expr(datum.tensor.rank());
    tensors.push_back(with_rank(datum.tensor, tensor_.rank()));
    return tensors.push_back(full(composer, DType::Bool, {rank, 0}, false));
  }
  if (may_be_absent_) tensors.push_back(composer.scalar(DType::Int64, datum.is_present));
  if (!type_) return;
  Sequence inside = datum.items ? *datum.items : Sequence{single(as_tensors({datum})[0])};
  inside.erase(inside.begin(), inside.begin() + std::ssize(outside_));
  std::ranges::copy(onnx::pack(composer, inside, *type_), std::back_inserter(tensors));
}

Datum Carrier::unpack(Terms::const_iterator& next) const {
  if (!is_collection_) {
    Datum datum = *next++;
    datum.has_four_bits = has_four_bits_;
    if (varies_in_rank_) datum.rank = next++->size(0);
    return datum;
  }
  Datum datum(outside_);
  datum.wraps_tensor = wraps_tensor_;
  if (may_be_absent_) {
    const Term& flag = *next++;
    datum.is_present = flag.composer().read_count(flag) != 0;
  }
  if (type_) {
    const auto first = std::exchange(next, next + (type_->is_uniform() ? 1 : 2));
    datum.items->push_back(onnx::unpack({first, next}, *type_));
  }
  return datum;
}

Data loop_over(
    Composer& composer, const Expr& count, const Data& initial,
    const std::function<DataIteration(const Expr& iteration, const Data& carried)>& body) {
  if (is_constant(simplify(count), 1)) {
    DataIteration only = body(integer(DType::Int64, 0), initial);
    for (const Term& row : only.stacked) only.carried.emplace_back(unsqueeze(row, 0));
    return only.carried;
  }
  const Expr mark = variable("mark");
  std::vector<Carrier> carriers;
  for (const Datum& datum : initial) carriers.emplace_back(datum, mark);
  const auto step = [&](const Expr& iteration, const Terms& state) {
    auto next = state.begin();
    const DataIteration result = body(iteration, unpack_all(carriers, next));
    bool has_grown = false;
    for (std::size_t i = 0; i < carriers.size(); ++i)
      has_grown = carriers[i].widen(result.carried[i], true) || has_grown;
    if (has_grown) throw Outgrown();
    return Iteration{pack_all(composer, carriers, result.carried), result.stacked, result.proceed};
  };
  std::optional<Terms> results;
  while (!results) {
    try {
      results = composer.loop(count, pack_all(composer, carriers, initial), step);
    } catch (const Outgrown&) {
      continue;
    }
  }
  auto next = results->cbegin();
  Data data = unpack_all(carriers, next);
  data.insert(data.end(), next, results->cend());
  return data;
}

}  // namespace tw::onnx
