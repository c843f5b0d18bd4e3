// No branch here depends on how two keys compare, since a CPU would guess half of those wrong.
#include "ops/sorter.h"

#include "ops/ranking.h"

namespace tw {
namespace {

/// Beyond this many items, comparing all pairs costs more than a pass for each byte of the keys.
constexpr std::int64_t max_counted = 128;

constexpr std::int64_t byte_values = 256;

}  // namespace

Sorter::Sorter(te::Builder& builder, const Expr& total, DType key_type, const ExprFunction& wanted)
    : builder_(builder),
      items_(builder.local({2, total}, DType::Int64, "items")),
      keys_(builder.local({2, total + ranking_lanes}, key_type, "keys")),
      side_(new_scalar(builder, 0, "side")) {
  const Tensor size = new_scalar(builder, 0, "size");
  builder.loop(total, [&](const Expr& item) {
    builder.store(items_, {0, size()}, item);
    builder.store(size, {}, size() + cast(DType::Int64, wanted(item)));
  });
  size_ = builder.let(size());
}

void Sorter::sort_by(const ExprFunction& key) const {
  const Expr side = builder_.let(side_());
  builder_.loop(size_, [&](const Expr& place) {
    builder_.store(keys_, {side, place}, key(items_(side, place)));
  });
  builder_.when(size_ <= max_counted, [&] { sort_by_counting(); }, [&] { sort_by_bytes(); });
}

void Sorter::move(const Expr& side, const Expr& place, const Expr& new_place) const {
  builder_.store(keys_, {1 - side, new_place}, keys_(side, place));
  builder_.store(items_, {1 - side, new_place}, items_(side, place));
}

/// An item's place is the number of items that go before it. Spare lanes are never looked at.
void Sorter::sort_by_counting() const {
  const Expr side = builder_.let(side_());
  builder_.loop(ceil_div(size_, ranking_lanes), [&](const Expr& strip) {
    const Expr first = strip * ranking_lanes;
    const Tensor before = builder_.local({ranking_lanes}, DType::Int32, "before");
    independent_loop(builder_, ranking_lanes,
                     [&](const Expr& lane) { builder_.store(before, {lane}, 0); });
    builder_.loop(size_, [&](const Expr& other) {
      independent_loop(builder_, ranking_lanes, [&](const Expr& lane) {
        const Expr theirs = keys_(side, other);
        const Expr own = keys_(side, first + lane);
        const Expr precedes = (theirs < own) | ((theirs == own) & (other < first + lane));
        builder_.store(before, {lane}, before(lane) + cast(DType::Int32, precedes));
      });
    });
    builder_.loop(min(size_ - first, ranking_lanes), [&](const Expr& lane) {
      move(side, first + lane, cast(DType::Int64, before(lane)));
    });
  });
  builder_.store(side_, {}, 1 - side);
}

/// A radix sort from the lowest byte up, which skips the bytes that all keys share.
void Sorter::sort_by_bytes() const {
  const DType type = keys_.dtype();
  const Tensor differing = new_scalar(builder_, cast(type, 0), "differing");
  builder_.loop(size_, [&](const Expr& place) {
    builder_.store(differing, {}, differing() | (keys_(side_(), place) ^ keys_(side_(), 0)));
  });
  builder_.loop(size_of(type), [&](const Expr& byte) {
    // The mask tells the code generator that the shift is in range.
    const Expr shift = builder_.let(cast(type, 8 * byte) & (8 * size_of(type) - 1));
    const auto byte_of = [&](const Expr& key) { return cast(DType::Int64, key >> shift & 0xFF); };
    builder_.when(byte_of(differing()) != 0, [&] {
      const Expr side = builder_.let(side_());
      const Tensor next = builder_.local({byte_values}, DType::Int64, "next");
      const auto advance = [&](const Expr& value, const Expr& step) {
        Expr before = builder_.let(next(value));
        builder_.store(next, {value}, before + step);
        return before;
      };
      independent_loop(builder_, byte_values, [&](const Expr& i) { builder_.store(next, {i}, 0); });
      builder_.loop(size_, [&](const Expr& place) { advance(byte_of(keys_(side, place)), 1); });
      const Tensor start = new_scalar(builder_, 0, "start");
      const Expr sign = select(byte == size_of(type) - 1, 0x80, 0);
      builder_.loop(byte_values, [&](const Expr& i) {
        const Expr count = builder_.let(next(i ^ sign));
        builder_.store(next, {i ^ sign}, start());
        builder_.store(start, {}, start() + count);
      });
      builder_.loop(size_, [&](const Expr& place) {
        move(side, place, advance(byte_of(keys_(side, place)), 1));
      });
      builder_.store(side_, {}, 1 - side);
    });
  });
}

/// Deals the keys into `count` hands, and takes the largest of the hands' smallest. Of keys in
/// random order, about `count * log(count)` are no larger.
Expr bound_on_smallest(te::Builder& builder, const Tensor& keys, const Expr& total,
                       const Expr& count) {
  const DType type = keys.dtype();
  const Tensor bound = new_scalar(builder, highest(type), "bound");
  const Expr columns = ceil_div(count, ranking_lanes) * ranking_lanes;
  builder.when((count > 0) & (2 * columns <= total), [&] {
    const Tensor least = builder.local({columns}, type, "least");
    independent_loop(builder, columns,
                     [&](const Expr& i) { builder.store(least, {i}, highest(type)); });
    builder.loop(total / columns, [&](const Expr& row) {
      independent_loop(builder, columns, [&](const Expr& i) {
        builder.store(least, {i}, min(least(i), keys(row * columns + i)));
      });
    });
    builder.store(bound, {}, lowest(type));
    const Expr share = builder.let(columns / count);
    builder.loop(count, [&](const Expr& hand) {
      const Tensor smallest = new_scalar(builder, highest(type), "smallest");
      builder.loop(share, [&](const Expr& i) {
        builder.store(smallest, {}, min(smallest(), least(hand * share + i)));
      });
      builder.store(bound, {}, max(bound(), smallest()));
    });
  });
  return bound();
}

}  // namespace tw
