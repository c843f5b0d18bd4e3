#include "strategy/cpu/small_bytes.h"

#include <algorithm>
#include <cstdlib>

#include "ir/polynomial.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "strategy/common_layouts.h"
#include "strategy/estimate.h"
#include "tilewright/builder.h"

namespace tw::cpu {
namespace {

constexpr int max_pair = INT16_MAX / UINT8_MAX;

/// The weights of a product with one batch and one axis of depth, followed by zeros.
struct Weights {
  const Product& p;
  Tensor source;

  Expr operator()(const Expr& k, const Expr& column) const {
    return select((k < p.depth[0]) & (column < p.columns), source(p.weight_at(0, {k}, column)), 0);
  }

  /// Of the pair that starts at `k`.
  Expr is_too_large(const Expr& k, const Expr& column) const {
    return abs(cast(DType::Int32, (*this)(k, column)) +
               cast(DType::Int32, (*this)(k + 1, column))) > max_pair;
  }

  /// For each panel, the words that need an extra step, and then the word after the last.
  Tensor find_extras(const Tile& tile, std::int64_t count) const {
    const Expr words = ceil_div(p.depth[0], 4);
    const Expr panels = ceil_div(p.columns, tile.width());
    te::Builder b({panels});
    const Expr panel = b.axes()[0];
    const Tensor extras = b.output({panels, count + 1}, DType::Int64, "extras");
    const Tensor found = b.local({}, DType::Int64, "found");
    const Tensor needed = b.local({}, DType::Bool, "needed");
    b.loop(count + 1, [&](const Expr& i) { b.store(extras, {panel, i}, words); });
    b.store(found, {}, 0);
    b.loop(words, [&](const Expr& word) {
      b.store(needed, {}, false);
      b.loop(tile.width(), [&](const Expr& i) {
        const Expr column = panel * tile.width() + i;
        b.store(needed, {},
                needed() | is_too_large(4 * word, column) | is_too_large(4 * word + 2, column));
      });
      b.when(needed(), [&] {
        b.store(extras, {panel, found()}, word);
        b.store(found, {}, found() + 1);
      });
    });
    return b.finish()[0];
  }
};

/// The weights where the file has them, if they are only moved and shifted on their way.
struct FileBytes {
  const std::uint8_t* first;
  std::int64_t down, across, shift;

  int operator()(std::int64_t k, std::int64_t column) const {
    return static_cast<std::int8_t>(first[k * down + column * across] - shift);
  }
};

std::optional<FileBytes> find_in_file(const Graph& graph, ValueId value, const Product& p) {
  const Indices axes = te::axes_of({p.depth[0], p.columns});
  Indices at = p.weight_at(0, {axes[0]}, axes[1]);
  std::int64_t shift = 0;
  while (const Node* node = graph.producer(value)) {
    if (node->inputs.empty()) return std::nullopt;
    const Value& from = graph[value = node->inputs[0]];
    if (!is_integer(from.dtype) || size_of(from.dtype) != 1) return std::nullopt;
    if (const auto number = shift_of(graph, *node)) {
      shift += *number;
    } else if (node->pattern == Pattern::View && node->inputs.size() == 1) {
      const Definition view =
          *define(*node, {te::placeholder(from.shape, from.dtype)})[0]->definition;
      at = simplify(substitute(view.value, view.axes, at)->args);
    } else {
      return std::nullopt;
    }
  }
  const std::optional<Array>& file = graph[value].constant;
  const Expr offset = simplify(flatten_index(at, graph[value].shape));
  const auto stride = [&](const Expr& axis) {
    return as_integer(linear_stride(offset, axis).value_or(axis));
  };
  const auto start = as_integer(simplify(substitute(offset, axes, Indices(2, 0))));
  const auto [down, across] = std::pair(stride(axes[0]), stride(axes[1]));
  if (!file || file->size() == 0 || !start || !down || !across) return std::nullopt;
  return FileBytes{file->data<std::uint8_t>() + *start, *down, *across, shift};
}

}  // namespace

std::optional<std::int64_t> count_extra_steps(const Draft& draft, const Product& p,
                                              const Tile& tile) {
  const Target& target = draft.target();
  const ValueId weights = draft.anchor().inputs[1];
  const Multiplier& exact = fastest_multiplier(target, {DType::Int8});
  const Multiplier& bytes = fastest_multiplier(target, {.weights = DType::Int8, .saturates = true});
  if (!bytes.saturates() || !is_constant(p.batches, 1) ||
      draft.graph()[weights].dtype != DType::Int8 || !draft.is_foldable(weights)) {
    return std::nullopt;
  }
  const std::optional<FileBytes> w = find_in_file(draft.graph(), weights, p);
  if (!w) return std::nullopt;
  const std::int64_t depth = typical(p.depth[0]);
  const std::int64_t columns = typical(p.columns);
  std::int64_t most = 0;
  for (std::int64_t first = 0; first < columns; first += tile.width()) {
    std::vector<bool> needed(ceil_div(depth, 4));
    for (std::int64_t k = 0; k + 1 < depth; k += 2) {
      for (std::int64_t n = first; n < std::min(first + tile.width(), columns); ++n) {
        if (std::abs((*w)(k, n) + (*w)(k + 1, n)) > max_pair) needed[k / 4] = true;
      }
    }
    most = std::max<std::int64_t>(most, std::ranges::count(needed, true));
  }
  // Another target could not read them, nor could a gather.
  if (most > 0 && (has_common_layout() || draft.is_table(weights))) return std::nullopt;
  const double saved = 1 - exact.rate_on(target) / bytes.rate_on(target);
  const bool gains = static_cast<double>(most) <= saved * static_cast<double>(ceil_div(depth, 4));
  return gains ? std::optional(most) : std::nullopt;
}

ExtendedPanels extend_panels(Draft& draft, const Product& p, const Tile& tile,
                             const Factors& factors, std::int64_t extra_steps) {
  const ValueId value = draft.anchor().inputs[1];
  const Expr words = ceil_div(p.depth[0], 4);
  const auto word_at = [&](const Tensor& extras, const Expr& panel, const Expr& step) {
    return select(step < words, step, extras(panel, step - words));
  };
  const auto pack = [&](const Tensor& source) {
    const Weights weights{p, source};
    const Tensor extras = weights.find_extras(tile, extra_steps);
    const auto element = [&](const Indices&, const Indices& step, const Expr& column) {
      const Expr k = 4 * word_at(extras, column / tile.width(), step[0]);
      return factors.weights([&](int part) {
        const Expr moves =
            part % 2 == 0 ? Expr(false) : weights.is_too_large(k + (part - 1), column);
        return select(moves ^ (step[0] < words), weights(k + part, column), 0);
      });
    };
    return make_panels(tile, {1}, {words + extra_steps}, p.columns, element);
  };
  const auto list = [&](const Tensor& source) {
    const Tensor extras = Weights{p, source}.find_extras(tile, extra_steps);
    const auto element = [&](const Indices& i) {
      return min(word_at(extras, i[0], i[1]), words - 1);
    };
    return te::compute({extras.shape()[0], words + extra_steps}, element, "words");
  };
  return {draft.packed(value, pack), draft.packed(value, list)};
}

}  // namespace tw::cpu
