#include "strategy/gpu/warp_tile.h"

#include <algorithm>
#include <cmath>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/estimate.h"

namespace tw::gpu {
namespace {

/// The variants for few rows take columns in panels of this many.
constexpr std::int64_t min_width = 16;

/// Each load of a thread keeps an address in its registers, and perhaps what it has loaded.
constexpr std::int64_t max_copies = 16;
constexpr std::int64_t max_parts = 16;

// Of one multiprocessor, and in its cycles.
constexpr double multiply_adds_per_cycle = 64, shared_bytes_per_cycle = 128,
                 global_bytes_per_cycle = 32;
constexpr double slab_cycles = 40, block_cycles = 1000, launch_cycles = 4000;

class TileChooser {
 public:
  TileChooser(const Gpu& gpu, const Multiplier& multiplier, const Product& p, const Factor& data,
              const Factor& weights)
      : gpu_(gpu), multiplier_(multiplier), p_(p), data_(data), weights_(weights) {}

  WarpTile choose(const TileLimits& limits) const {
    std::vector<WarpTile> tiles = all_tiles(limits);
    const auto fastest = [&] {
      return std::ranges::min(tiles, {}, [&](const WarpTile& tile) { return estimate_time(tile); });
    };
    for (const auto& [name, field] : {std::pair{"warp rows", &WarpTile::rows},
                                      {"warp columns", &WarpTile::columns},
                                      {"warps down", &WarpTile::warps_down},
                                      {"warps across", &WarpTile::warps_across},
                                      {"parts of the depth", &WarpTile::parts}}) {
      std::vector<std::int64_t> options(tiles.size());
      std::ranges::transform(tiles, options.begin(), field);
      const std::int64_t chosen = decide(name, fastest().*field, options);
      std::erase_if(tiles,
                    [&, field = field](const WarpTile& tile) { return tile.*field != chosen; });
    }
    return with_slabs(tiles[0]);
  }

 private:
  std::vector<WarpTile> all_tiles(const TileLimits& limits) const {
    const std::int64_t most_parts =
        limits.may_divide ? std::min(max_parts, steps_ / (4 * depth_)) : 1;
    std::vector<WarpTile> tiles;
    for (const auto& [down, across] : {std::pair{2, 2}, {4, 1}, {1, 4}, {2, 4}, {4, 2}}) {
      for (const std::int64_t rows : {16, 32, 64}) {
        for (const std::int64_t columns : {8, 16, 32, 64}) {
          for (std::int64_t parts = 1; parts <= std::max<std::int64_t>(most_parts, 1); parts *= 2)
            tiles.push_back({down, across, rows, columns, parts, depth_});
        }
      }
    }
    std::erase_if(tiles,
                  [&](const WarpTile& tile) { return !fits(tile) || tile.width() > limits.width; });
    return tiles;
  }

  /// The sums take a quarter of a thread's registers, or half where it keeps little else.
  bool fits(const WarpTile& tile) const {
    const bool is_plain =
        data_.is_copied && weights_.is_copied && p_.depth.size() == 1 && multiplier_.k * size_ > 16;
    const auto copies = [&](const Factor& factor, std::int64_t lines) {
      return lines * tile.depth / (factor.lanes * tile.threads());
    };
    return tile.rows * tile.columns / gpu_.warp * 4 <= gpu_.register_bytes / (is_plain ? 2 : 4) &&
           std::max(copies(data_, tile.height()), copies(weights_, tile.width())) <= max_copies &&
           tile.width() >= min_width && 2 * slab(tile) <= room(tile);
  }

  std::int64_t slab(const WarpTile& tile) const {
    return (tile.height() + tile.width()) * tile.depth * size_;
  }

  /// A multiprocessor should have eight warps, of one block or of two.
  std::int64_t room(const WarpTile& tile) const { return gpu_.shared_bytes * tile.warps() / 8; }

  /// Deeper slabs have fewer barriers, and more buffers hide a longer wait.
  WarpTile with_slabs(WarpTile tile) const {
    WarpTile deeper = tile;
    deeper.depth *= 2;
    if (fits(deeper) && 3 * slab(deeper) <= room(tile) &&
        decide("deep slabs", steps_ % (deeper.depth * tile.parts) == 0 &&
                                 steps_ >= 4 * deeper.depth * tile.parts)) {
      tile = deeper;
    }
    const std::int64_t slabs = ceil_div(steps_, tile.depth * tile.parts);
    const std::int64_t most = std::min<std::int64_t>(room(tile) / slab(tile), 4);
    tile.buffers = decide_between("buffers", std::min(most, slabs + 1), 2, most);
    return tile;
  }

  /// The units of a multiprocessor work at once, but not perfectly.
  double estimate_time(const WarpTile& tile) const {
    const auto real = [](std::int64_t number) { return static_cast<double>(number); };
    const double copied = real((tile.height() + tile.width()) * size_);
    const double read = real(tile.warps() * (tile.rows + tile.columns) * size_);
    const double area = real(tile.height() * tile.width());
    const double products = area / (multiply_adds_per_cycle * multiplier_.rate);
    const double shared = (copied + read) / shared_bytes_per_cycle;
    const double global = copied / global_bytes_per_cycle;
    const double step = std::max({products, shared, global}) + (products + shared + global) / 4;
    const double slabs = real(ceil_div(steps_, tile.depth * tile.parts));
    const double stores = 4 * area / global_bytes_per_cycle * (tile.parts > 1 ? 2 : 1);
    const double blocks = real(typical(p_.batches)) * real(tile.parts) *
                          real(ceil_div(rows_, tile.height())) *
                          real(ceil_div(typical(p_.columns), tile.width()));
    return std::ceil(blocks / real(gpu_.multiprocessors)) *
               (slabs * (step * real(tile.depth) + slab_cycles) + stores) +
           block_cycles + (tile.parts > 1 ? launch_cycles : 0);
  }

  const Gpu& gpu_;
  const Multiplier& multiplier_;
  const Product& p_;
  const Factor &data_, &weights_;
  std::int64_t size_ = size_of(multiplier_.data), depth_ = slab_bytes / size_;
  std::int64_t steps_ = typical(p_.steps()), rows_ = typical(p_.rows);
};

}  // namespace

WarpTile best_warp_tile(const Gpu& gpu, const Multiplier& multiplier, const Product& sizes,
                        const Factor& data, const Factor& weights, const TileLimits& limits) {
  return TileChooser(gpu, multiplier, sizes, data, weights).choose(limits);
}

}  // namespace tw::gpu
