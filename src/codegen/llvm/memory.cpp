// Addresses, loads and stores.
//
// A load that must not happen is sent to a page of zeros instead. Choosing between two pointers
// costs no branch, and can be done before the loops that only step through memory. This is how
// padding stays out of a convolution's inner loop.
#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/tables.h"
#include "lower/checks.h"

namespace tw {
namespace {

/// How far the zeros reach on either side of their address.
constexpr std::int64_t zero_reach = 1 << 16;

/// Lanes that lie within this many vectors are loaded together and then shuffled.
constexpr std::int64_t max_spread = 4;

/// The difference of two offsets below this fits in 32 bits.
constexpr std::int64_t near_reach = 1 << 30;

llvm::Value* zeros(llvm::IRBuilder<>& b, llvm::Module& module) {
  // The margin is for the lanes of one access.
  llvm::Type* type = llvm::ArrayType::get(b.getInt8Ty(), 2 * zero_reach + 8192);
  auto* global = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("tw_zeros", type));
  global->setInitializer(llvm::Constant::getNullValue(type));
  global->setLinkage(llvm::GlobalValue::CommonLinkage);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  global->setAlignment(llvm::Align(cache_line));
  return b.CreateConstGEP1_64(b.getInt8Ty(), global, zero_reach);
}

bool is_contiguous(const std::vector<std::int64_t>& deltas) {
  const auto has_gap = [](std::int64_t a, std::int64_t b) { return b != a + 1; };
  return !deltas.empty() && std::ranges::adjacent_find(deltas, has_gap) == deltas.end();
}

bool is_affine(const Polynomial& p) {
  return std::ranges::all_of(p.terms(), [](const Polynomial::Term& term) {
    return term.atoms.size() == 1 && term.atoms[0]->kind == Kind::Var;
  });
}

llvm::Align alignment(const llvm::Type* type) {
  return llvm::Align(type->getScalarSizeInBits() / 8);
}

/// LLVM would fill a vector up to a power of two with undefined offsets, and may then give them the
/// result's register, which x86 refuses as an illegal instruction. So it is filled here.
llvm::Value* emit_gather(llvm::IRBuilder<>& b, llvm::Type* element, llvm::Value* base,
                         llvm::Value* offsets, llvm::Value* mask) {
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(offsets->getType())->getNumElements();
  std::vector<int> places(std::bit_ceil(lanes), static_cast<int>(lanes));
  std::iota(places.begin(), places.begin() + lanes, 0);
  const auto filled = [&](llvm::Value* vector) {
    return b.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), places);
  };
  llvm::Type* type = llvm::FixedVectorType::get(element, places.size());
  llvm::Value* result =
      b.CreateMaskedGather(type, b.CreateGEP(element, base, filled(offsets)), alignment(type),
                           filled(mask != nullptr ? mask : b.CreateVectorSplat(lanes, b.getTrue())),
                           llvm::Constant::getNullValue(type));
  return b.CreateShuffleVector(result, llvm::ArrayRef(places).take_front(lanes));
}

/// Which of `count` elements some active lane takes, given the place of each lane's element.
llvm::Value* mask_of_places(llvm::IRBuilder<>& b, llvm::Value* mask, const std::vector<int>& places,
                            int count) {
  const int lanes = static_cast<int>(places.size());
  std::vector<std::vector<int>> rounds;
  std::vector<std::size_t> takers(count);
  for (int lane = 0; lane < lanes; ++lane) {
    const std::size_t round = takers[places[lane]]++;
    if (round == rounds.size()) rounds.emplace_back(count, lanes);
    rounds[round][places[lane]] = lane;
  }
  // LLVM cannot shuffle a mask into one that is longer than its registers, but it can bytes.
  const bool as_bytes = count > 64;
  if (as_bytes) mask = b.CreateSExt(mask, mask->getType()->getWithNewBitWidth(8));
  std::vector<llvm::Value*> masks;
  for (const std::vector<int>& owners : rounds)
    masks.push_back(
        b.CreateShuffleVector(mask, llvm::Constant::getNullValue(mask->getType()), owners));
  return as_bytes ? b.CreateIsNeg(b.CreateOr(masks)) : b.CreateOr(masks);
}

/// The range of the part of an offset that differs between lanes, if that fits in 32 bits.
std::optional<Range> near_range(const Expr& varying, Facts facts, const Expr& lane, int lanes) {
  const Interval ends = certain_bounds(varying);
  if (!ends.is_bounded()) return {};
  facts.enter_loop(lane, lanes);
  const Range range{facts.range(ends.min).min, facts.range(ends.max).max};
  return range.min > -near_reach && range.max < near_reach ? std::optional(range) : std::nullopt;
}

/// Whether all of a range around an offset lies in a tensor.
bool lies_inside(const Tensor& tensor, const Polynomial& offset, Range range, const Facts& facts) {
  return !offset.to_expr()->reads_memory && facts.is_nonnegative(offset + range.min) &&
         facts.is_nonnegative(Polynomial(tensor.shape()[0]) - offset - range.max - 1);
}

/// Whether a load picks one of 256 bytes by a byte, and so can never leave its tensor.
bool is_look_up(const Expr& load) {
  const Expr& index = load->args[0];
  return is_integer(load.dtype()) && size_of(load.dtype()) == 1 && index->kind == Kind::Cast &&
         index->args[0].dtype() == DType::UInt8 && is_constant(product(load->tensor.shape()), 256);
}

/// Whether masked loads and stores cost no more than plain ones.
bool has_cheap_masks(const Target& target) { return target.has("avx512bw"); }

}  // namespace

llvm::Type* Emitter::element_type(const Tensor& tensor) {
  return llvm_type(llvm_, tensor.dtype() == DType::Bool ? DType::UInt8 : tensor.dtype());
}

Emitter::Access Emitter::access(const Tensor& tensor, const Expr& offset) {
  const Polynomial whole(offset);
  Polynomial varying;
  for (const Polynomial::Term& term : whole.terms()) {
    if (std::ranges::any_of(term.atoms, [&](const Expr& atom) { return varies(atom); })) {
      varying = varying + Polynomial(term);
    }
  }
  Access result{tensor, whole - varying, varying.to_expr()};
  if (scopes_.traits(result.varying).names.size() > 1) return result;
  for (int lane = 0; lane < lanes_; ++lane) {
    const auto delta = same(result.varying, lane_)
                           ? lane
                           : as_integer(substitute(result.varying, {{lane_, lane}}));
    if (!delta) return {tensor, result.shared, result.varying};
    result.deltas.push_back(*delta);
  }
  return result;
}

/// Adds the terms from the outermost loop inward, so that each partial sum can be hoisted, and the
/// constant last, where it costs no instruction.
llvm::Value* Emitter::pointer(const Tensor& tensor, const Polynomial& offset) {
  std::map<int, Polynomial> by_level;
  for (const Polynomial::Term& term : offset.terms()) {
    if (term.atoms.empty()) continue;
    const Expr atoms = product(term.atoms);
    const int level =
        scopes_.traits(atoms).is_pure() ? scopes_.level(atoms) : std::numeric_limits<int>::max();
    by_level[level] = by_level[level] + Polynomial(term);
  }
  llvm::Type* element = element_type(tensor);
  Value* address = scopes_.lookup(tensor->id);
  Expr so_far = 0;
  // LLVM's strength reduction tries every way to regroup a sum, but does not look through a freeze.
  const auto last = by_level.empty() ? by_level.end() : std::prev(by_level.end());
  if (!std::all_of(by_level.begin(), last, [](auto& entry) { return is_affine(entry.second); })) {
    while (by_level.begin() != last)
      so_far = so_far + by_level.extract(by_level.begin()).mapped().to_expr();
    address = scopes_.get(address_of(tensor, {so_far}), 0, [&] {
      return b_.CreateGEP(element, address, b_.CreateFreeze(value(so_far)));
    });
  }
  for (const auto& entry : by_level) {
    const Expr step = entry.second.to_expr();
    so_far = so_far + step;
    address = scopes_.get(address_of(tensor, {so_far}), 0,
                          [&] { return b_.CreateGEP(element, address, value(step)); });
  }
  return offset.constant_term() == 0
             ? address
             : b_.CreateConstGEP1_64(element, address, offset.constant_term());
}

/// The address if the uniform guards and `condition` hold, and otherwise one among the zeros.
llvm::Value* Emitter::guarded_pointer(const Tensor& tensor, const Polynomial& offset,
                                      Value* condition) {
  const Expr& pure = guard_.pure;
  Polynomial inner = offset.constant_term();
  for (const Polynomial::Term& term : offset.terms()) {
    if (scopes_.level(product(term.atoms)) > scopes_.level(pure)) inner = inner + Polynomial(term);
  }
  const std::int64_t reach = zero_reach / size_of(tensor.dtype());
  const auto fits = [&](const Polynomial& p) {
    const Range range = scopes_.facts().range(p);
    return range.min > -reach && range.max < reach;
  };
  if (!fits(inner)) inner = inner - inner.constant_term();
  if (!fits(inner) || inner.to_expr()->reads_memory) inner = 0;

  Value* address = nullptr;
  if (is_constant(pure, 1)) {
    address = pointer(tensor, offset);
  } else {
    const Expr key = select(pure, address_of(tensor, {(offset - inner).to_expr()}), 0);
    address = scopes_.get(key, -1, [&] {
      return b_.CreateSelect(value(pure), pointer(tensor, offset - inner), zeros(b_, module_));
    });
    address = b_.CreateGEP(element_type(tensor), address,
                           value((inner - inner.constant_term()).to_expr()));
    address = b_.CreateConstGEP1_64(element_type(tensor), address, inner.constant_term());
  }
  condition = both(condition, guard_.uniform);
  return condition == nullptr ? address : b_.CreateSelect(condition, address, zeros(b_, module_));
}

/// Then a mask need not touch memory operations, which would keep the array out of registers.
bool Emitter::is_inside_stack(const Access& at) {
  const auto* memory = llvm::dyn_cast<llvm::AllocaInst>(scopes_.lookup(at.tensor->id));
  if (memory == nullptr || at.deltas.empty()) return false;
  const auto size = static_cast<std::int64_t>(memory->getAllocatedType()->getArrayNumElements());
  const Range range = scopes_.facts().range(at.shared);
  const auto [low, high] = std::ranges::minmax(at.deltas);
  return range.min >= -low && range.max < size - high;
}

/// Whether an access may ignore the statement's mask, since the lanes that are off touch only
/// memory of this thread. One lane is on, so they stay within `scratch_margin` of the array.
bool Emitter::needs_no_mask(const Access& at) {
  return is_inside_stack(at) || (is_contiguous(at.deltas) && is_among(at.tensor, own_scratch_));
}

/// A column of a square array on the stack, or else null. Each round of shuffles halves the rows.
/// The columns share their earlier rounds, so all of them take `log2(lanes)` shuffles each.
llvm::Value* Emitter::load_column(const Access& at) {
  const std::int64_t column = at.shared.as_constant().value_or(lanes_);
  if (column >= lanes_ || !std::has_single_bit<unsigned>(lanes_) ||
      !same(at.varying, Polynomial(lane_ * lanes_).to_expr()) ||
      !is_constant(at.tensor.shape()[0], lanes_ * lanes_) || !is_inside_stack(at) ||
      !is_constant(guard_.pure, 1)) {
    return nullptr;
  }
  std::vector<Value*> rows(lanes_);
  for (int row = 0; row < lanes_; ++row)
    rows[row] =
        load_run(element_type(at.tensor), pointer(at.tensor, row * lanes_), lanes_, nullptr);
  for (int half = lanes_ / 2; half > 0; half /= 2) {
    std::vector<int> places(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) {
      places[lane] =
          ((lane & half) != 0 ? lanes_ : 0) + (lane & ~half) + static_cast<int>(column & half);
    }
    for (int row = 0; row < half; ++row)
      rows[row] = b_.CreateShuffleVector(rows[row], rows[row + half], places);
  }
  return rows[0];
}

llvm::Value* Emitter::load(const Expr& load) {
  const Tensor& tensor = load->tensor;
  Value* chosen = load->in_bounds ? nullptr : guard_.lanes;
  Value* result = nullptr;
  if (varies(load) && is_look_up(load)) {
    result = emit_look_up(b_, pointer(tensor, 0), value(load->args[0]->args[0]), target_);
  }
  if (result != nullptr) {
    // Like any other load, it gives zero under a guard that fails.
    if (load->in_bounds) return result;
    return b_.CreateSelect(value(guard_.pure), result,
                           llvm::Constant::getNullValue(result->getType()));
  }
  if (varies(load)) {
    const Access at = access(tensor, load->args[0]);
    const bool is_safe = chosen == nullptr ? needs_no_mask(at) : is_inside_stack(at);
    result = load_lanes(at, is_safe ? nullptr : both(active_, chosen), !load->in_bounds);
  } else {
    const Polynomial offset(load->args[0]);
    Value* any = chosen == nullptr ? nullptr : b_.CreateOrReduce(both(active_, chosen));
    result =
        b_.CreateLoad(element_type(tensor), load->in_bounds ? pointer(tensor, offset)
                                                            : guarded_pointer(tensor, offset, any));
  }
  return tensor.dtype() == DType::Bool ? b_.CreateIsNotNull(result) : result;
}

llvm::Value* Emitter::load_run(llvm::Type* element, Value* address, int count, Value* mask) {
  llvm::Type* type = llvm::FixedVectorType::get(element, count);
  const auto whole = [&] { return b_.CreateAlignedLoad(type, address, alignment(type)); };
  const auto part = [&] {
    return b_.CreateMaskedLoad(type, address, alignment(type), mask,
                               llvm::Constant::getNullValue(type));
  };
  if (mask == nullptr) return whole();
  // LLVM would test a mask of another length lane by lane.
  if (has_cheap_masks(target_) || !std::has_single_bit<unsigned>(count)) return part();
  Value* result = stack_memory(type);
  branch(
      b_.CreateAndReduce(mask), [&] { b_.CreateStore(whole(), result); },
      [&] { b_.CreateStore(part(), result); });
  return b_.CreateLoad(type, result);
}

llvm::Value* Emitter::load_lanes(const Access& at, Value* mask, bool needs_guard) {
  llvm::Type* element = element_type(at.tensor);
  const auto address = [&](std::int64_t delta) {
    return needs_guard ? guarded_pointer(at.tensor, at.shared + delta, nullptr)
                       : pointer(at.tensor, at.shared + delta);
  };
  if (is_contiguous(at.deltas)) return load_run(element, address(at.deltas[0]), lanes_, mask);
  if (Value* column = load_column(at)) return column;

  if (!at.deltas.empty()) {
    const auto [low, high] = std::ranges::minmax(at.deltas);
    if (high - low < max_spread * lanes_) {
      std::vector<int> places;
      for (const std::int64_t delta : at.deltas) places.push_back(static_cast<int>(delta - low));
      const int span = static_cast<int>(high - low + 1);
      // LLVM loads a vector that is no power of two long in many pieces, or lane by lane.
      if (mask != nullptr || std::has_single_bit<unsigned>(span)) {
        const int count = static_cast<int>(std::bit_ceil<unsigned>(span));
        if (mask != nullptr) mask = mask_of_places(b_, mask, places, count);
        return b_.CreateShuffleVector(load_run(element, address(low), count, mask), places);
      }
      const int each = static_cast<int>(
          std::min(std::bit_floor<unsigned>(span), std::bit_ceil<unsigned>(lanes_)));
      std::vector<Value*> runs;
      for (int first = 0; first < span; first += each)
        runs.push_back(
            load_run(element, address(low + std::min(first, span - each)), each, nullptr));
      const int overlap = each * static_cast<int>(runs.size()) - span;
      for (int& place : places) place += place >= span + overlap - each ? overlap : 0;
      return b_.CreateShuffleVector(llvm::concatenateVectors(b_, runs), places);
    }
  }
  if (needs_guard && (guard_.uniform != nullptr || !is_constant(guard_.pure, 1))) {
    mask = both(mask, b_.CreateVectorSplat(lanes_, both(guard_.uniform, value(guard_.pure))));
  }
  return load_apart(at, mask);
}

/// Gather instructions are slower than one load a lane on most CPUs, so they serve only where the
/// offsets come from data, or where some lanes are off.
llvm::Value* Emitter::load_apart(const Access& at, Value* mask) {
  llvm::Type* element = element_type(at.tensor);
  llvm::Type* type = llvm::FixedVectorType::get(element, lanes_);
  Value* zero = llvm::Constant::getNullValue(type);
  Value* base = pointer(at.tensor, at.shared);
  const std::optional<Range> range = near_range(at.varying, scopes_.facts(), lane_, lanes_);
  llvm::Type* narrow = llvm::FixedVectorType::get(b_.getInt32Ty(), lanes_);
  // With offsets of 32 bits, one instruction gathers twice as many lanes.
  const auto gather = [&](Value* offsets) {
    return emit_gather(b_, element, base, range ? b_.CreateTrunc(offsets, narrow) : offsets, mask);
  };
  const std::vector<Value*> offsets = lane_offsets(at);
  if (offsets.empty() && range && lies_inside(at.tensor, at.shared, *range, scopes_.facts())) {
    Value* places = b_.CreateTrunc(value(at.varying - range->min), narrow);
    if (Value* picked = emit_pick(b_, element, pointer(at.tensor, at.shared + range->min),
                                  range->max - range->min + 1, places, target_)) {
      return mask == nullptr ? picked : b_.CreateSelect(mask, picked, zero);
    }
  }
  if (offsets.empty()) return gather(value(at.varying));
  const auto one_by_one = [&] {
    Value* result = zero;
    for (int lane = 0; lane < lanes_; ++lane) {
      Value* one = b_.CreateLoad(element, b_.CreateGEP(element, base, offsets[lane]));
      result = b_.CreateInsertElement(result, one, lane);
    }
    return result;
  };
  if (mask == nullptr) return one_by_one();
  Value* all_offsets = value(at.varying);
  Value* result = stack_memory(type);
  b_.CreateStore(zero, result);
  branch(
      b_.CreateAndReduce(mask), [&] { b_.CreateStore(one_by_one(), result); },
      [&] {
        branch(b_.CreateOrReduce(mask), [&] { b_.CreateStore(gather(all_offsets), result); });
      });
  return b_.CreateLoad(type, result);
}

/// Each lane's `varying` as a scalar, if those are constant or evenly spaced.
std::vector<llvm::Value*> Emitter::lane_offsets(const Access& at) {
  std::vector<Value*> offsets;
  for (const std::int64_t delta : at.deltas) offsets.push_back(b_.getInt64(delta));
  const std::optional<Expr> stride = linear_stride(at.varying, lane_);
  if (!offsets.empty() || !stride || at.varying->reads_memory) return offsets;
  for (int lane = 0; lane < lanes_; ++lane) offsets.push_back(value(*stride * lane));
  return offsets;
}

void Emitter::store_run(Value* data, Value* address, Value* mask) {
  const llvm::Align align = alignment(data->getType());
  const auto whole = [&] { b_.CreateAlignedStore(data, address, align); };
  const auto part = [&] { b_.CreateMaskedStore(data, address, align, mask); };
  if (mask == nullptr) return whole();
  if (has_cheap_masks(target_)) return part();
  branch(b_.CreateAndReduce(mask), whole, part);
}

/// Stores that fill one another's gaps, as those of a pixel's colours do, are shuffled into one.
/// Returns false, and emits nothing, for any other statements.
bool Emitter::store_interleaved(const std::vector<Stmt>& stores) {
  const int count = static_cast<int>(stores.size());
  if (count < 2 || stores[0]->kind != StmtKind::Store) return false;
  const Tensor& tensor = stores[0]->tensor;
  const Polynomial start = Polynomial(stores[0]->indices[0]) - Polynomial(lane_ * count);
  if (tensor.dtype() == DType::Bool || varies(start.to_expr()) || start.to_expr()->reads_memory)
    return false;
  for (int i = 0; i < count; ++i) {
    const Stmt& store = stores[i];
    if (store->kind != StmtKind::Store || !same(store->tensor, tensor) ||
        Polynomial(store->indices[0] - stores[0]->indices[0]).as_constant() != i ||
        std::ranges::binary_search(scopes_.traits(store->value).names, tensor->id)) {
      return false;
    }
  }
  std::vector<Value*> parts;
  for (const Stmt& store : stores) parts.push_back(widened(store->value, lanes_));
  Value* all = llvm::concatenateVectors(b_, parts);
  const llvm::SmallVector<int, 16> places = llvm::createInterleaveMask(lanes_, count);
  const llvm::SmallVector<int, 16> owners = llvm::createReplicatedMask(count, lanes_);
  // A mask must stay a power of two long.
  const int length = active_ == nullptr ? count * lanes_ : lanes_;
  for (int first = 0; first < count * lanes_; first += length) {
    const auto piece = [&](Value* vector, llvm::ArrayRef<int> order) {
      return b_.CreateShuffleVector(vector, order.slice(first, length));
    };
    store_run(piece(all, places), pointer(tensor, start + first),
              active_ == nullptr ? nullptr : piece(active_, owners));
  }
  scopes_.note_writes(stores[0]);
  return true;
}

void Emitter::store(const Stmt& store) {
  llvm::Type* element = element_type(store->tensor);
  // Idle lanes of scratch memory may hold denormal numbers, which are very slow on x86. So they are
  // masked, except for a tile in registers, whose operands are padded.
  const std::vector<Tensor> scratch = own_scratch_;
  if (active_ != nullptr && target_.has("avx") &&
      !llvm::isa<llvm::AllocaInst>(scopes_.lookup(store->tensor->id))) {
    std::erase_if(own_scratch_,
                  [](const Tensor& t) { return is_float(t.dtype()) && !is_half(t.dtype()); });
  }
  Value* data = widened(store->value, lanes_);
  own_scratch_ = scratch;
  if (store->tensor.dtype() == DType::Bool)
    data = b_.CreateZExt(data, data->getType()->getWithNewType(element));
  const Access at = access(store->tensor, store->indices[0]);
  if (lanes_ == 0) {
    b_.CreateStore(data, pointer(at.tensor, at.shared));
  } else if (is_contiguous(at.deltas)) {
    Value* address = pointer(at.tensor, at.shared + at.deltas[0]);
    const bool blends = active_ != nullptr && needs_no_mask(at);
    if (blends) data = b_.CreateSelect(active_, data, load_run(element, address, lanes_, nullptr));
    store_run(data, address, blends ? nullptr : active_);
  } else if (const auto offsets = lane_offsets(at); active_ == nullptr && !offsets.empty()) {
    Value* base = pointer(at.tensor, at.shared);
    for (int lane = 0; lane < lanes_; ++lane)
      b_.CreateStore(b_.CreateExtractElement(data, lane),
                     b_.CreateGEP(element, base, offsets[lane]));
  } else {
    Value* addresses =
        b_.CreateGEP(element, pointer(at.tensor, at.shared), widened(at.varying, lanes_));
    b_.CreateMaskedScatter(data, addresses, alignment(element), active_);
  }
  scopes_.note_writes(store);
}

}  // namespace tw
