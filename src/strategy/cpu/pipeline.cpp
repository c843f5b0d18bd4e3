#include "strategy/cpu/pipeline.h"

#include <algorithm>

#include "ir/scalar.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/stencil.h"
#include "strategy/estimate.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t min_rows = 16;
constexpr std::int64_t max_colours = 4;

/// A strip this many times its halo repeats an eighth of the work at most.
constexpr std::int64_t strip_per_halo = 8;

/// So many keep a large machine busy.
constexpr std::int64_t ample_strips = 32;

/// Stages that take turns this often keep the memory busy while any of them computes. Their tiles
/// overlap by a few columns.
constexpr std::int64_t tile_bytes = 768;
constexpr std::int64_t max_margin = 8;

/// The first long axis, if there is another after it for vectors to run along.
int row_axis(const Definition& definition) {
  const auto is_long = [](const Expr& axis) { return typical(axis->extent) >= min_rows; };
  const auto found = std::ranges::find_if(definition.axes, is_long);
  if (definition.body || found == definition.axes.end()) return none;
  return std::any_of(found + 1, definition.axes.end(), is_long)
             ? static_cast<int>(found - definition.axes.begin())
             : none;
}

class PipelineFinder {
 public:
  PipelineFinder(const ScheduleState& state, const Target& target)
      : state_(state), target_(target) {}

  std::vector<Pipeline> find(const std::vector<TensorId>& stages) {
    for (const TensorId id : stages) {
      if (join(id)) continue;
      const int axis = row_axis(*state_.stages[id].definition);
      if (axis == none) continue;
      members_[id] = {chains_.size()};
      chains_.push_back({{id, {{id, axis}}}});
    }
    std::vector<Pipeline> pipelines;
    for (Chain& chain : chains_) {
      if (chain.saves_memory) pipelines.push_back(std::move(chain.pipeline));
    }
    return pipelines;
  }

 private:
  struct Chain {
    Pipeline pipeline;
    bool saves_memory = false;
  };
  struct Member {
    std::size_t chain = 0;
    std::int64_t halo = 0;
    std::int64_t margin = 0;  ///< The same for columns.
  };

  bool join(TensorId id) {
    const Stage& stage = state_.stages[id];
    const std::vector<TensorId> readers = state_.consumers(id);
    const auto is_with_first = [&](TensorId reader) {
      return members_.contains(reader) &&
             members_.at(reader).chain == members_.at(readers[0]).chain;
    };
    if (state_.is_output(id) || stage.definition->body || readers.empty() ||
        !std::ranges::all_of(readers, is_with_first)) {
      return false;
    }
    for (int axis = 0; axis < stage.tensor.rank() - 1; ++axis) {
      if (follow(id, axis, readers)) return true;
    }
    return false;
  }

  bool follow(TensorId id, int axis, const std::vector<TensorId>& readers) {
    const Tensor& tensor = state_.stages[id].tensor;
    Member member{members_.at(readers[0]).chain};
    Chain& chain = chains_[member.chain];
    bool is_stencil = false;
    bool has_tiles = true;
    for (const TensorId reader : readers) {
      const Definition& definition = *state_.stages[reader].definition;
      const int reader_axis = chain.pipeline.row_axes.at(reader);
      const std::vector<Expr> loads = loads_of(tensor, definition);
      const std::int64_t window = window_size(loads, axis, definition, reader_axis);
      if (window <= 0) return false;
      member.halo = std::max(member.halo, members_.at(reader).halo + window - 1);
      is_stencil =
          is_stencil || window > 1 || !same(loads[0]->args[axis], definition.axes[reader_axis]);
      const std::int64_t columns = window_size(loads, axis + 1, definition, reader_axis + 1);
      member.margin = std::max(member.margin, members_.at(reader).margin + columns - 1);
      has_tiles = has_tiles && !is_stencil && columns > 0 && member.margin <= max_margin;
    }
    if (!decide(of_stage("place", id), true)) return false;
    chain.pipeline.has_tiles = chain.pipeline.has_tiles && has_tiles;
    is_stencil = is_stencil || (has_tiles && member.margin > 0 && axis == tensor.rank() - 2);
    const std::int64_t bytes = typical(product(tensor.shape())) * size_of(tensor.dtype());
    const bool is_large = !as_integers(tensor.shape()) || bytes > target_.private_cache() / 4;
    // Vectors that run across colours cannot be shared with a reader, but rows can.
    const std::int64_t colours = typical(tensor.shape().back());
    const bool has_colours = axis == tensor.rank() - 3 && colours > 1 && colours <= max_colours;
    chain.saves_memory = chain.saves_memory || ((is_stencil || has_colours) && is_large);
    chain.pipeline.row_axes[id] = axis;
    chain.pipeline.halo = std::max(chain.pipeline.halo, member.halo);
    members_[id] = member;
    return true;
  }

  const ScheduleState& state_;
  const Target& target_;
  std::vector<Chain> chains_;
  std::map<TensorId, Member> members_;
};

/// Makes the loop over rows a stage's outermost, and gives it.
Loop rows_first(Schedule& s, const Tensor& stage, int axis) {
  std::vector<Loop> loops = own_loops(s, stage);
  std::rotate(loops.begin(), loops.begin() + axis, loops.begin() + axis + 1);
  if (axis > 0) s.reorder(loops);
  return loops[0];
}

/// Cuts the host's row into tiles, and gives their loop. That suits wide elements, whose time goes
/// on memory. `home` follows the split.
std::optional<Loop> tile_columns(Schedule& s, const Pipeline& pipeline, const Tensor& host,
                                 Loop& home) {
  const int axis = pipeline.row_axes.at(pipeline.host);
  if (!pipeline.has_tiles || !decide("tiles", size_of(host.dtype()) >= 4)) return {};
  std::vector<Loop> loops = own_loops(s, host);
  const Expr vectors = full_extents(state_of(s).stages[pipeline.host]).at(loops[axis + 1].id);
  const Expr bytes = product(std::span(host.shape()).subspan(axis + 1)) * size_of(host.dtype());
  const std::int64_t tiles = with_symbols_at(bytes, sample_size) / tile_bytes;
  if (tiles < 2 || state_of(s).iters[loops[axis + 1].id].kind != LoopKind::Serial) return {};
  const std::int64_t count = ceil_div(with_symbols_at(vectors, sample_size), tiles);
  const auto [tile, vector] =
      s.split(loops[axis + 1], decide_size("vectors in a tile", count, 1024));
  if (home.id == loops[axis + 1].id) home = vector;
  loops.resize(axis + 1);
  loops.insert(loops.begin() + 1, tile);
  s.reorder(std::vector(loops.begin() + 1, loops.end()));
  return tile;
}

/// Fetches the next row of each large image while the host's vectors of this row are computed.
void prefetch_next_rows(Schedule& s, const Pipeline& pipeline, const Tensor& host, Loop row,
                        bool is_usual, const Target& target) {
  const auto is_serial = [&](Loop loop) {
    const Iter& iter = state_of(s).iters[loop.id];
    return iter.kind == LoopKind::Serial && !iter.reduces;
  };
  const std::vector<Loop> loops = own_loops(s, host);
  const Loop vector = *std::find_if(loops.rbegin(), loops.rend(), is_serial);
  std::vector<Tensor> images = state_of(s).inputs;
  std::erase_if(images, [&](const Tensor& input) {
    return std::ranges::none_of(state_of(s).consumers(state_of(s).find(input)), [&](TensorId id) {
      return pipeline.row_axes.contains(id) &&
             reads_in_order(input, *state_of(s).stages[id].definition);
    });
  });
  if (state_of(s).is_output(pipeline.host)) images.push_back(host);
  for (const Tensor& image : images) {
    const std::int64_t elements = with_symbols_at(product(image.shape()), sample_size);
    if (elements * size_of(image.dtype()) > 2 * target.private_cache() &&
        typical(image.shape()[0]) >= min_rows &&
        decide(of_stage("prefetch", state_of(s).find(image)), is_usual)) {
      s.prefetch(image, row, vector);
    }
  }
}

}  // namespace

std::vector<Pipeline> find_pipelines(const ScheduleState& state,
                                     const std::vector<TensorId>& stages, const Target& target) {
  return PipelineFinder(state, target).find(stages);
}

void schedule_pipeline(Schedule& s, const Pipeline& pipeline, const std::vector<Nest>& nests,
                       const Target& target) {
  const Tensor& host = nests[0].host;
  const int axis = pipeline.row_axes.at(pipeline.host);
  std::int64_t height = std::max(2 * min_rows, strip_per_halo * pipeline.halo);
  const Expr& all_rows = host.shape()[axis];
  const Loop rows = rows_first(s, host, axis);
  std::vector<Loop> homes{vectorize_rows(s, nests[0], axis, target)};
  const bool has_rows = nests.size() > 1 || (homes[0].id == rows.id && !nests[0].tenants.empty());
  const std::optional<Loop> tile =
      has_rows ? tile_columns(s, pipeline, host, homes[0]) : std::nullopt;
  height = decide_size("rows in a strip", height, typical(all_rows));
  // Strips are thinner where the rows are few or the threads are many.
  const std::int64_t thinnest = std::min(2 * pipeline.halo + 1, height);
  const Expr fair = clamp(ceil_div(all_rows, threads()), thinnest, height);
  const auto [strip, row] =
      s.split(rows, as_integer(all_rows) >= ample_strips * height ? height : fair);
  s.parallel(strip);
  if (homes[0].id == rows.id) homes[0] = tile.value_or(row);
  for (std::size_t i = 0; i < nests.size(); ++i) {
    const Nest& nest = nests[i];
    if (i > 0) {
      s.compute_at(nest.host, tile.value_or(row));
      if (!tile) s.store_at(nest.host, strip);
      const int own_axis = pipeline.row_axes.at(state_of(s).find(nest.host));
      rows_first(s, nest.host, own_axis);
      homes.push_back(vectorize_rows(s, nest, own_axis, target));
    }
    for (const Tensor& tenant : nest.tenants) {
      s.compute_at(tenant, homes[i]);
      vectorize_stage(s, tenant, target);
    }
  }
  prefetch_next_rows(s, pipeline, host, row, tile.has_value(), target);
}

}  // namespace tw::cpu
