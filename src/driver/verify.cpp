#include "driver/verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/scalar.h"
#include "passes/rewriter.h"
#include "support/distinct_names.h"
#include "support/suggest.h"
#include "support/text.h"

namespace tw {
namespace {

/// Smaller differences are rounding, even where a whole tensor is near zero.
constexpr double noise_floor = 1e-7;

std::string element_text(DType type, Scalar value) {
  if (type == DType::UInt64) return std::to_string(static_cast<std::uint64_t>(value.integer));
  if (!is_float(type)) return std::to_string(value.integer);
  return type == DType::Float64 ? fmt::format("{}", value.real)
                                : fmt::format("{}", static_cast<float>(value.real));
}

std::string index_text(std::int64_t position, const Ints& shape) {
  return shape_text(*as_integers(unflatten_index(position, to_shape(shape))));
}

double allowed_error(const Array& expected, std::optional<double> tolerance) {
  const DType type = expected.dtype();
  double largest = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const double value = std::abs(read_scalar(type, expected.data(), i).real);
    if (std::isfinite(value)) largest = std::max(largest, value);
  }
  if (tolerance) return largest * *tolerance;
  return std::max(noise_floor, largest * (type == DType::BFloat16  ? 0x1p-4
                                          : type == DType::Float16 ? 0x1p-7
                                                                   : 1e-3));
}

/// The graph with the same random numbers in every run of every build.
Graph repeatable(const Graph& graph) {
  Rewriter r(graph);
  for (Node node : graph.nodes()) {
    if (node.is("draw")) node.attrs["repeats"] = 1;
    for (Graph& inner : node.inner_graphs) inner = repeatable(inner);
    r.copy(node, r.operands(node));
  }
  return r.finish();
}

/// Runs the graph with `values` as further outputs, and gives only those.
std::vector<Array> observe(Graph graph, const Build& build, const std::vector<ValueId>& values) {
  const auto own = std::ssize(graph.outputs());
  for (const ValueId value : values) graph.add_output(fmt::format("%{}", value), value);
  const std::vector<Array> outputs = build(std::move(graph));
  return {outputs.begin() + own, outputs.end()};
}

Difference locate(const Graph& graph, ValueId value, std::string name, std::string description) {
  const Node* node = graph.producer(value);
  return {std::move(name), node ? node->sources : std::vector<std::string>(),
          std::move(description)};
}

std::vector<bool> ancestors(const Graph& graph, ValueId value) {
  std::vector<bool> marked(graph.value_count());
  marked[value] = true;
  for (ValueId next = value; next >= 0; --next) {
    const Node* node = graph.producer(next);
    if (!marked[next] || node == nullptr) continue;
    for (const ValueId input : node->inputs) marked[input] = true;
  }
  return marked;
}

class Comparison {
 public:
  Comparison(const Graph& graph, const Build& checked, const Build& plain,
             std::optional<double> tolerance)
      : graph_(graph), checked_(checked), tolerance_(tolerance) {
    for (ValueId value = 0; value < graph.value_count(); ++value) {
      const bool is_computed = graph[value].producer != no_node && !graph[value].name.empty();
      if (is_computed || graph.is_output(value)) values_.push_back(value);
    }
    const std::vector<Array> arrays = observe(graph, plain, values_);
    for (std::size_t i = 0; i < values_.size(); ++i) expected_[values_[i]] = arrays[i];
  }

  Verdict run() const {
    const std::vector<Array> all = observe(graph_, checked_, values_);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (auto difference = compare(values_[i], all[i])) return {values_.size(), difference};
    }
    // Making a tensor an output keeps it from being fused away, which can hide a fault.
    const std::vector<Array> outputs = checked_(graph_);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const ValueId value = graph_.outputs()[i].value;
      if (auto difference = compare(value, outputs[i]))
        return {values_.size(), bisect(value, *difference)};
    }
    return {values_.size()};
  }

 private:
  std::optional<Difference> compare(ValueId value, const Array& actual) const {
    const auto description = describe_difference(actual, expected_.at(value), tolerance_);
    if (!description) return std::nullopt;
    return locate(graph_, value, graph_[value].name, *description);
  }

  /// Looks at one tensor at a time, of those that a wrong one depends on.
  Difference bisect(ValueId wrong, Difference difference) const {
    std::vector<ValueId> suspects = values_;
    ValueId probe = wrong;
    for (bool is_wrong = true;;) {
      const std::vector<bool> before = ancestors(graph_, probe);
      std::erase_if(suspects,
                    [&](ValueId value) { return value == probe || before[value] != is_wrong; });
      if (suspects.empty()) return difference;
      probe = suspects[suspects.size() / 2];
      const auto found = compare(probe, observe(graph_, checked_, {probe})[0]);
      is_wrong = found.has_value();
      if (found) difference = *found;
    }
  }

  const Graph& graph_;
  const Build& checked_;
  std::optional<double> tolerance_;
  std::vector<ValueId> values_;
  std::map<ValueId, Array> expected_;
};

std::map<std::string, ValueId> values_by_name(const Graph& graph) {
  std::map<std::string, ValueId> values;
  const std::vector<std::string> names = distinct_names(graph.outputs());
  for (std::size_t i = 0; i < names.size(); ++i) values[names[i]] = graph.outputs()[i].value;
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (!graph[value].name.empty()) values.try_emplace(graph[value].name, value);
    for (const std::string& alias : graph[value].aliases) values.try_emplace(alias, value);
  }
  return values;
}

}  // namespace

std::optional<std::string> describe_difference(const Array& actual, const Array& expected,
                                               std::optional<double> tolerance) {
  const DType type = expected.dtype();
  if (actual.dtype() != type || actual.shape() != expected.shape()) {
    return fmt::format("it is {}{} but should be {}{}", dtype_name(actual.dtype()),
                       shape_text(actual.shape()), dtype_name(type), shape_text(expected.shape()));
  }
  const double allowed = is_float(type) ? allowed_error(expected, tolerance) : 0;
  std::int64_t count = 0;
  std::int64_t worst = 0;
  double worst_error = -1;
  for (std::int64_t i = 0; i < actual.size(); ++i) {
    const Scalar a = read_scalar(type, actual.data(), i);
    const Scalar b = read_scalar(type, expected.data(), i);
    const double error = std::abs(a.real - b.real);
    const bool agree =
        a.real == b.real || error <= allowed || (std::isnan(a.real) && std::isnan(b.real));
    if (a.integer == b.integer && agree) continue;
    ++count;
    if (std::isnan(worst_error) || error <= worst_error) continue;
    worst = i;
    worst_error = error;
  }
  if (count == 0) return std::nullopt;
  return fmt::format("{} of {} elements differ; at {} it is {} but should be {}", count,
                     actual.size(), index_text(worst, actual.shape()),
                     element_text(type, read_scalar(type, actual.data(), worst)),
                     element_text(type, read_scalar(type, expected.data(), worst)));
}

Verdict compare_builds(const Graph& graph, const Build& checked, const Build& plain,
                       std::optional<double> tolerance) {
  const auto repeating = [](const Build& build) -> Build {
    return [&build](const Graph& source) { return build(repeatable(source)); };
  };
  return Comparison(graph, repeating(checked), repeating(plain), tolerance).run();
}

Verdict compare_with_expected(const Graph& graph, const Build& checked, const Feeds& expected,
                              std::optional<double> tolerance) {
  const std::map<std::string, ValueId> known = values_by_name(graph);
  std::vector<std::pair<ValueId, std::string>> wanted;
  for (const auto& [name, array] : expected) {
    if (!known.contains(name)) {
      std::vector<std::string> names;
      for (const auto& entry : known) names.push_back(entry.first);
      throw InvalidInput(
          fmt::format("the model has no tensor {}{}", quote(name), did_you_mean(name, names)));
    }
    wanted.emplace_back(known.at(name), name);
  }
  std::ranges::sort(wanted);
  std::vector<ValueId> inner;
  for (const auto& [value, name] : wanted) {
    if (!graph.is_output(value)) inner.push_back(value);
  }
  std::map<ValueId, Array> actual;
  const std::vector<Array> outputs = checked(graph);
  for (std::size_t i = 0; i < outputs.size(); ++i) actual[graph.outputs()[i].value] = outputs[i];
  const std::vector<Array> observed =
      inner.empty() ? std::vector<Array>() : observe(graph, checked, inner);
  for (std::size_t i = 0; i < inner.size(); ++i) actual[inner[i]] = observed[i];
  for (const auto& [value, name] : wanted) {
    if (const auto description =
            describe_difference(actual.at(value), expected.at(name), tolerance)) {
      return {wanted.size(), locate(graph, value, name, *description)};
    }
  }
  return {wanted.size()};
}

}  // namespace tw
