#include "strategy/cpu/contractions.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "lower/transpose_tiles.h"
#include "schedule/decisions.h"
#include "strategy/accesses.h"
#include "strategy/cpu/implementations.h"
#include "strategy/cpu/loops.h"
#include "strategy/cpu/packing.h"
#include "strategy/cpu/product_loops.h"
#include "strategy/estimate.h"
#include "target/multipliers.h"

namespace tw::cpu {
namespace {

using Form = Contraction::Form;

/// Each variant is a copy of the whole kernel.
constexpr std::size_t max_variants = 4;

/// With fewer columns or steps, turning an operand costs more than it saves.
constexpr std::int64_t min_turned = 256;

/// Few rows take so many rows of the weights at once, each a stream from memory of at most so many
/// columns.
constexpr std::int64_t streams = 2 * memory_streams;
constexpr std::int64_t stream_columns = 4096;

/// The only reader, if it takes each sum where it lies, and so can while that is in a register.
std::optional<Tensor> find_epilogue(const Schedule& s, TensorId id) {
  const std::vector<TensorId> readers = state_of(s).consumers(id);
  if (state_of(s).is_output(id) || readers.size() != 1) return std::nullopt;
  const Tensor& reader = state_of(s).stages[readers[0]].tensor;
  if (!is_read_in_place(s, state_of(s).stages[id].tensor, reader)) return std::nullopt;
  return reader;
}

/// Takes the steps for one contraction. `host` applies the epilogue and stores the results.
class ProductScheduler {
 public:
  ProductScheduler(Schedule& s, Contraction c, TensorId id, std::set<TensorId>& done,
                   const Target& target)
      : s_(s), c_(std::move(c)), done_(done), target_(target) {
    const Tensor stage = state_of(s).stages[id].tensor;
    std::optional<Tensor> epilogue = find_epilogue(s, id);
    if (epilogue && done.contains(state_of(s).find(*epilogue))) epilogue.reset();
    host_ = epilogue.value_or(stage);
    if (const Multiplier* multiplier = find_multiplier(definition_of(s, stage), c_, target)) {
      stage_factors(stage, *multiplier);
      if (epilogue) s.compute_inline(stage);
    } else {
      sums_ = epilogue ? stage : s.cache_write(stage);
    }
    lanes_ = std::min(target.vector_bytes() / size_of(sum_type(stage.dtype())), 32);
    loops_ = own_loops(s, host_);
    for (const int axis : c_.batches) batches_.push_back(loops_[axis]);
    batch_count_ = c_.count(c_.batches);
    if (c_.grouped != none) {
      const Expr& size = c_.sizes[c_.grouped];
      std::tie(batches_.emplace_back(), loops_[c_.grouped]) = s.split(loops_[c_.grouped], size);
      batch_count_ = simplify(batch_count_ * (c_.axes[c_.grouped]->extent / size));
    }
  }

  void schedule(Assumptions& assumptions) {
    if (c_.form == Form::Tiles) {
      by_tiles(assumptions);
    } else {
      by_few_rows();
    }
    // The general rules take the stages that are computed whole.
    done_.insert(state_of(s_).find(host_));
    for (const TensorId id : state_of(s_).order) {
      if (state_of(s_).stages[id].compute_at != none) done_.insert(id);
    }
  }

 private:
  void stage_factors(const Tensor& stage, const Multiplier& multiplier) {
    const std::size_t first = state_of(s_).stages.size();
    s_.tensorize(own_loops(s_, stage)[stage.rank() + c_.word_axis()], multiplier.name);
    sums_ = state_of(s_).stages[first].tensor;
    const Form form = c_.form;
    c_ = Contraction(definition_of(s_, sums_), c_.column, c_.row);
    c_.form = form;
    words_ = {c_.others[0]->tensor, c_.weights[0]->tensor};
  }

  /// Gives the sums their columns as the last axis, and their rows before it. Given a `panel`, a
  /// new first axis counts those, and the last is computed whole, so that tiles need no masks.
  void lay_out_sums(const Expr& panel = {}) {
    if (!c_.is_turned() && !panel.defined()) return;
    std::vector<int> order;
    if (c_.is_turned()) {
      order = c_.batches;
      order.insert(order.end(), c_.rows.begin(), c_.rows.end());
      order.push_back(c_.column);
    }
    s_.compute_inline(std::exchange(sums_, s_.cache_read(sums_, {}, order, panel)));
  }

  /// For `ProductNest::row_axis`, once the sums are laid out.
  int row_axis() const {
    return c_.is_turned() || c_.row == none ? -2 : c_.row - static_cast<int>(c_.axes.size());
  }

  bool is_parallel() const {
    // With few rows, most of the time goes to waiting for the weights.
    const Expr work = batch_count_ * (c_.count(c_.rows) + 3) * c_.sizes[c_.column] * c_.steps();
    return !as_integer(work) || typical(work) / lanes_ > 16 * 1024L;
  }

  /// Makes each task of the host a block of about so many rows, and of so many panels of `width`
  /// unless that is 0. Leaves the loops within a block in `rows_` and `columns_`.
  Loop cut_into_blocks(std::int64_t rows, std::int64_t width, std::int64_t panels) {
    // The innermost axis that does not fit whole is cut into bands. Few rows stay together.
    const bool has_bands = c_.form == Form::Tiles;
    const bool is_image = c_.is_turned() || c_.depth.size() > 1;
    auto band = has_bands ? c_.rows.end() - 1 : c_.rows.begin();
    std::int64_t inside = 1;
    for (; band != c_.rows.begin(); --band) {
      const std::int64_t size =
          as_integer(c_.sizes[*band]).value_or(is_image ? small_side : rows + 1);
      if (size * inside > rows) break;
      inside *= std::max<std::int64_t>(size, 1);
    }
    const std::int64_t height = std::max<std::int64_t>(rows / inside, 1);
    std::vector<Loop> outer = batches_;
    for (auto axis = c_.rows.begin(); axis != c_.rows.end(); ++axis)
      (axis < band ? outer : rows_).push_back(loops_[*axis]);
    Expr others = batch_count_ * c_.count({c_.rows.begin(), band});

    const Expr workers = is_parallel() ? threads() : 1;
    const auto split = [&](Loop loop, const Expr& extent, const Expr& parts, std::int64_t most) {
      return s_.split(loop, simplify(max(min(ceil_div(extent, max(parts, 1)), most), 1)));
    };

    // Threads first divide the columns, and then the rows, until each has as many tasks.
    const Expr bands = has_bands ? ceil_div(c_.sizes[*band], height) : 1;
    columns_ = {loops_[c_.column]};
    std::optional<Loop> groups;
    if (panels > 0) {
      const Expr count = ceil_div(c_.sizes[c_.column], width);
      const Expr parts =
          min(max(ceil_div(count, panels), ceil_div(workers, max(others * bands, 1))), count);
      const auto [panel, column] = s_.split(columns_[0], width);
      std::tie(groups, columns_[0]) = split(panel, count, parts, panels);
      columns_.push_back(column);
      others = others * parts;
    }
    if (has_bands) {
      const Expr parts = ceil_div(others * bands, workers) * workers / max(others, 1);
      std::tie(outer.emplace_back(), rows_[0]) = split(rows_[0], c_.sizes[*band], parts, height);
    }
    if (groups) outer.push_back(*groups);
    std::vector<Loop> order = outer;
    order.insert(order.end(), rows_.begin(), rows_.end());
    order.insert(order.end(), columns_.begin(), columns_.end());
    s_.reorder(order);
    const Loop task = s_.fuse(outer);
    if (is_parallel()) s_.parallel(task);
    return task;
  }

  /// Vectorizes the host of a block of sums that lie in scratch memory.
  void store_block() {
    const auto [vector, lane] = s_.split(columns_.back(), std::min(lanes_, max_tile_side));
    if (c_.form != Form::Tiles || c_.row + 1 != std::ssize(c_.axes)) return s_.vectorize(lane);
    // Squares are turned by shuffles. Their lanes run on across the rows of an image.
    const auto after = std::ranges::count_if(c_.rows, [&](int axis) { return axis > c_.column; });
    const auto [run, pixel] =
        s_.split(s_.fuse({rows_.end() - std::min(after, std::ssize(rows_)), rows_.end()}),
                 std::min(lanes_, max_tile_side));
    columns_.back() = vector;
    columns_.insert(columns_.end(), {run, lane, pixel});
    s_.reorder(columns_);
    s_.vectorize(pixel);
  }

  void by_few_rows() {
    if (!words_.empty()) s_.compute_inline(words_[1]);
    const std::int64_t width = 4 * lanes_;
    const Loop task = cut_into_blocks(1, c_.form == Form::Dots ? lanes_ : width,
                                      c_.form == Form::Dots ? 4 : stream_columns / width);
    store_block();
    if (c_.form == Form::Dots) turn_rows();
    lay_out_sums();
    if (c_.form == Form::Dots) {
      const Tensor parts = s_.rfactor(s_.split(own_loops(s_, sums_).back(), lanes_).second, -1);
      const Tile tile = dot_tile(target_, c_.row == none ? 1 : c_.sizes[c_.row], lanes_);
      schedule_product_at(s_, sums_, parts, task, tile, row_axis());
      return;
    }
    // The weights of a slab stay in half of the registers, while the rows pass.
    const std::int64_t steps = decide("streams", streams, {4, 8, 16});
    const Blocking b{{1, target_.vector_registers() / 16, lanes_},
                     Slab{static_cast<int>(c_.depth.size()) - 1, steps, steps}};
    sum_by_slabs(s_, {.sums = sums_, .row_axis = row_axis()}, task, b, Span::Columns);
  }

  /// The depth follows the memory of the rows. Steps that would share numbers between the rows of a
  /// tile are not innermost, since keeping those takes more registers than there are.
  void order_depth() {
    const Expr& row = c_.axes[c_.row];
    const Expr load = *std::ranges::find_if(c_.others, [&](const Expr& e) { return uses(e, row); });
    if (c_.depth.size() == 1 || !c_.panel_order(c_.weights[0])) return;
    std::vector<int> order(c_.depth.size());
    std::iota(order.begin(), order.end(), 0);
    const auto place = [&](int k) {
      const auto has = [&](const Expr& index) { return uses(index, c_.depth[k]); };
      return is_constant(c_.depth[k]->extent, 1)
                 ? -1
                 : std::ranges::find_if(load->args, has) - load->args.begin();
    };
    std::ranges::stable_sort(order, {}, place);
    const auto last = place(order.back());
    if (last >= 0 && last < load->tensor.rank() && uses(load->args[last], row))
      std::swap(order.back(), order.end()[-2]);
    const std::vector<Loop> own = own_loops(s_, sums_);
    std::vector<Loop> loops;
    Indices depth;
    for (const int k : order) {
      loops.push_back(own[sums_.rank() + k]);
      depth.push_back(c_.depth[k]);
    }
    s_.reorder(loops);
    c_.depth = depth;
  }

  /// Whether a stage is a formula that serves only the sums, and reads what is there already.
  bool can_move(const Tensor& tensor) const {
    const ScheduleState& state = state_of(s_);
    const TensorId id = state.find(tensor);
    const auto is_ready = [&](const Tensor& read) {
      return state.find(read) < std::ssize(state.inputs) || done_.contains(state.find(read));
    };
    const auto& definition = state.stages[id].definition;
    return definition && !definition->body && !definition->reduction && !state.is_output(id) &&
           !done_.contains(id) && state.consumers(id).size() == 1 &&
           std::ranges::all_of(state.stages[id].reads, is_ready);
  }

  /// Gives the stages that make panels of the weights, readers first.
  std::vector<Tensor> pack_weights(const Blocking& b, bool is_reused) {
    const Expr& columns = c_.sizes[c_.column];
    const bool is_ragged = !can_prove(columns % b.tile.width() == 0);
    const Expr width = is_ragged && c_.grouped == c_.column ? columns : b.tile.width();
    std::vector<Tensor> stages;
    for (const Expr& load : c_.weights) {
      const auto order = c_.panel_order(load);
      const bool is_along = is_contiguous(load, c_.axes[c_.column]);
      if (!order || (is_along && words_.empty() && !b.slab && !decide("pack", is_reused))) continue;
      if (is_along || !is_ragged) {
        stages.push_back(s_.cache_read(load->tensor, {sums_}, *order, width));
        continue;
      }
      // Loads that may not happen cannot be turned by shuffles, so the padding comes afterwards.
      const Tensor turned = s_.cache_read(load->tensor, {sums_}, *order);
      stages.insert(stages.end(), {s_.cache_read(turned, {sums_}, {}, width), turned});
    }
    if (words_.empty()) return stages;
    // Words that have to be turned, or that a window slides over, are made first.
    const bool is_copied = !stages.empty() && is_contiguous(c_.weights[0], c_.axes[c_.column]);
    const auto is_plain = [&](int side) {
      return definition_of(s_, words_[side]).value->kind == Kind::Load;
    };
    if (is_copied || is_plain(1)) {
      s_.compute_inline(words_[1]);
    } else if (!stages.empty()) {
      stages.push_back(words_[1]);
    }
    if (is_plain(0)) s_.compute_inline(words_[0]);
    return stages;
  }

  /// Copies the operands of the rows that do not lie along the depth, and gives the copies.
  std::vector<Tensor> turn_rows() {
    std::vector<Tensor> copies;
    for (const Expr& load : Contraction(definition_of(s_, sums_), c_.column).others) {
      const Tensor& source = load->tensor;
      const auto is_depth = [&](const Expr& index) { return same(index, c_.depth.back()); };
      const auto depth = std::ranges::find_if(load->args, is_depth) - load->args.begin();
      if (depth + 1 >= source.rank() || is_contiguous(load, c_.depth.back()) ||
          loads_of(source, definition_of(s_, sums_)).size() > 1 ||
          (source->definition && source->definition->body)) {
        continue;
      }
      std::vector<int> order(source.rank());
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin() + depth, order.begin() + depth + 1, order.end());
      copies.push_back(s_.cache_read(source, {sums_}, order));
    }
    return copies;
  }

  void by_tiles(Assumptions& assumptions) {
    order_depth();
    const DType type = sum_type(sums_.dtype());
    const Expr& columns = c_.sizes[c_.column];
    Product p{batch_count_, c_.sizes[c_.row], columns, {c_.steps()}};
    const auto has_own_panels = [&](const Expr& load) {
      const auto is_same = [&](const Expr& other) { return same(other->tensor, load->tensor); };
      return c_.panel_order(load) && std::ranges::none_of(c_.others, is_same);
    };
    const bool can_pack = std::ranges::all_of(c_.weights, has_own_panels);
    const bool can_pad = can_pack && c_.grouped != c_.column;
    const bool is_large =
        can_pack && (!as_integer(columns * c_.steps()) ||
                     typical(columns * c_.steps()) * size_of(type) > 2 * panel_budget(target_));
    // Weights are in the cache when a tile meets them, and few rows need few broadcasts.
    Blocking b{best_tile(target_, type, p.rows, columns, true)};
    Shape depth;
    for (const Expr& k : c_.depth) depth.push_back(k->extent);
    const std::int64_t fit = panel_budget(target_) / (b.tile.width() * size_of(type));
    if (can_pad && is_large && !assumptions.holds(c_.steps() <= fit / (c_.is_turned() ? 2 : 1)))
      b.slab = choose_packed_slab(target_, depth, b.tile.width() * size_of(type));
    const std::int64_t width = b.tile.width();
    const auto moves = [&](const Expr& load) { return can_move(load->tensor); };
    const bool has_blocks = b.slab || c_.is_turned() ||
                            (!is_large && words_.empty() && std::ranges::any_of(c_.others, moves));
    if (c_.rows.size() > 1) {
      p.rows = c_.count({c_.rows.begin(), c_.rows.end() - 1}) * ceil_div(p.rows, b.tile.rows) *
               b.tile.rows;
    }
    if (!has_blocks)
      b = choose_blocks(target_, p, {.row_elements = c_.steps(), .packs_weights = true}, type, b);
    b.own_panels = can_pack && (has_blocks ? is_large : b.own_panels);

    const bool is_reused = typical(p.rows) > 2 * b.tile.rows;
    const std::vector<Tensor> panels = pack_weights(b, is_reused);
    for (const Tensor& stage : panels) done_.insert(state_of(s_).find(stage));
    // Where rows lie side by side, each step of a tile would touch a new line.
    const bool turns = c_.depth.size() == 1 && !c_.is_turned() &&
                       std::min(typical(columns), typical(c_.steps())) >= min_turned;
    std::vector<Tensor> rows = turns ? turn_rows() : std::vector<Tensor>();
    for (const Expr& load : Contraction(definition_of(s_, sums_), c_.column).others) {
      if (rows.empty() && uses(load, c_.axes[c_.row]) && can_move(load->tensor))
        rows.push_back(load->tensor);
    }
    const bool pads = can_pad && panels.size() >= c_.weights.size() &&
                      ((has_blocks && b.own_panels) || !as_integer(columns));
    lay_out_sums(pads ? Expr(width) : Expr());
    ProductNest nest{host_, sums_, batches_, {}, loops_[c_.column], row_axis()};
    const ProductLoops loops = has_blocks ? in_blocks(nest, b) : [&] {
      for (const int axis : c_.rows) nest.rows.push_back(loops_[axis]);
      return schedule_product(s_, nest, b, p.rows);
    }();

    for (const Tensor& stage : panels) {
      schedule_packing(s_, stage, b.own_panels ? std::optional(loops.piece) : std::nullopt,
                       target_);
    }
    if (has_blocks) {
      for (const Tensor& stage : rows)
        schedule_packing(s_, stage, b.slab ? loops.slab : loops.task, target_);
    }
    // Among many rows, the hints cost more than the wait for one panel.
    if (!b.own_panels || panels.empty() || (!b.slab && typical(p.rows) > 2 * packed_block_rows))
      return;
    for (const Tensor& source : te::producers(definition_of(s_, panels.back()))) {
      if (state_of(s_).find(source) < std::ssize(state_of(s_).inputs) &&
          is_worth_prefetching(source))
        return s_.prefetch(source, loops.piece, loops.steps);
    }
  }

  /// A task prepares the operands of its own block, and transposes its own sums.
  ProductLoops in_blocks(ProductNest nest, const Blocking& b) {
    const int longest = c_.word_axis();
    const std::int64_t row_bytes =
        size_of(sums_.dtype()) * typical(c_.sizes[c_.column] + c_.depth[longest]->extent);
    const PackedBlock block = choose_packed_block(target_, b, row_bytes);
    const Loop task = cut_into_blocks(block.rows, b.tile.width(), block.panels);
    if (b.slab || c_.is_turned()) store_block();
    if (b.slab) return sum_by_slabs(s_, nest, task, b, Span::Panels);
    nest.batches.clear();
    nest.rows = rows_;
    if (c_.is_turned()) {
      s_.compute_at(sums_, task);
      nest.host = sums_;
      nest.sums = s_.cache_write(sums_);
      const std::vector<Loop> own = own_loops(s_, sums_);
      nest.batches.assign(own.begin(), own.end() - 1 - std::ssize(c_.rows));
      nest.rows.assign(own.end() - 1 - std::ssize(c_.rows), own.end() - 1);
      nest.columns = own.back();
    }
    // An open count keeps the tiles balanced.
    ProductLoops loops = schedule_product(s_, nest, {b.tile}, size_variable("rows"));
    loops.task = task;
    // Transposed results are stored in more places at once than the hardware follows.
    if (c_.is_turned() && state_of(s_).is_output(state_of(s_).find(host_)) &&
        as_integers(host_.shape()) && is_worth_prefetching(host_)) {
      const std::vector<IterId> path = state_of(s_).path_to(loops.steps.id);
      s_.prefetch(host_, task, {path.end()[longest - std::ssize(c_.depth)], task.schedule});
    }
    return loops;
  }

  Schedule& s_;
  Contraction c_;
  std::set<TensorId>& done_;
  const Target& target_;
  Tensor host_, sums_;
  std::vector<Tensor> words_;  ///< Of the rows and of the weights, if the factors are staged.
  std::int64_t lanes_;
  std::vector<Loop> loops_, batches_;  ///< Of the host: one for each axis, and those of batches.
  Expr batch_count_;
  std::vector<Loop> rows_, columns_;
};

}  // namespace

void schedule_variants(
    Schedule& s, const Target& target,
    const std::function<void(Schedule&, const Target&, Assumptions&)>& schedule) {
  const Schedule plain = s;
  Assumptions general;
  schedule(s, target, general);
  for (const Expr& condition : general.asked | std::views::take(max_variants)) {
    Schedule special = plain;
    Assumptions assumptions{condition};
    schedule(special, target, assumptions);
    s.specialize(condition, special);
  }
}

bool would_slow_tiles(const Schedule& s, TensorId id, const Target& target) {
  const Definition& definition = *state_of(s).stages[id].definition;
  bool is_regular = true;
  visit(definition.value, [&](const Expr& node) {
    is_regular = is_regular && node->kind != Kind::Select;
    if (node->kind != Kind::Load) return;
    const Expr offset = simplify(element_offset(node->tensor, node->args));
    for (const Expr& axis : definition.axes) is_regular = is_regular && linear_stride(offset, axis);
  });
  if (is_regular || outgrows_source(definition.value, definition.axes)) return false;
  return std::ranges::any_of(state_of(s).consumers(id), [&](TensorId reader) {
    Assumptions any;
    const auto c = find_contraction(state_of(s), reader, target, any);
    return c && c->form == Form::Tiles;
  });
}

std::set<TensorId> schedule_contractions(Schedule& s, const Target& target,
                                         Assumptions& assumptions) {
  std::set<TensorId> done;
  for (const TensorId id : std::vector(state_of(s).order)) {
    if (done.contains(id) || !state_of(s).stages[id].definition) continue;
    if (auto c = find_contraction(state_of(s), id, target, assumptions))
      ProductScheduler(s, *std::move(c), id, done, target).schedule(assumptions);
  }
  return done;
}

}  // namespace tw::cpu
