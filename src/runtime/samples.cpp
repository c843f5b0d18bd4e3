// A library does not say what its sizes mean. So they are guessed from where they stand in the
// inputs, and a run tells whether a guess is valid.
#include "runtime/samples.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <random>
#include <set>

#include "runtime/inputs.h"
#include "support/dtype.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

using Shape = std::vector<std::int64_t>;

constexpr std::int64_t sequence_length = 128;
constexpr std::int64_t image_side = 224;
constexpr std::int64_t feature_map_side = 64;
constexpr std::int64_t samples_per_second = 16000;

/// For a model that refuses the usual sizes. Each number up to 7 divides 420.
constexpr auto other_sizes =
    std::to_array<std::int64_t>({256, 512, 64, 32, 1024, samples_per_second, 420, 16, 8, 4, 2, 1});

constexpr std::size_t max_choices = 512;
constexpr double max_elements = 1 << 26;  ///< Of one input.
constexpr std::chrono::seconds max_search_time{20};

bool mentions(std::string name, std::initializer_list<std::string_view> words) {
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
}

/// Whether an input has its colours, of which there are three at most, on this axis.
bool has_colours_at(const TensorInfo& input, std::size_t axis) {
  const auto* size = std::get_if<std::int64_t>(&input.shape[axis]);
  return size != nullptr && *size <= 3;
}

/// Those that are so named, or that first appear on the first axis of an input that has more and
/// are not named as lengths.
std::set<std::string> batch_sizes(std::span<const TensorInfo> inputs) {
  std::set<std::string> batches;
  std::set<std::string> seen;
  for (const TensorInfo& input : inputs) {
    const std::size_t rank = input.shape.size();
    const bool is_one_image = rank == 3 && input.shape[2] == Dim(3) && input.shape[1].index() == 1;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const auto* name = std::get_if<std::string>(&input.shape[axis]);
      if (name == nullptr) continue;
      const bool leads = rank > 1 && seen.insert(*name).second && axis == 0 && !is_one_image;
      const bool is_length = mentions(*name, {"seq", "len", "time", "frame", "token", "height"});
      if ((leads && !is_length) || mentions(*name, {"batch"})) batches.insert(*name);
    }
  }
  return batches;
}

/// The usual size of those axes of an input that are open and are not its batch.
std::int64_t usual_size(const TensorInfo& input, const std::vector<std::size_t>& axes) {
  const std::size_t rank = input.shape.size();
  if (!is_float(input.dtype) && size_of(input.dtype) > 2) return sequence_length;
  if (axes.size() > 2) return feature_map_side;
  if (axes.size() == 2 && rank > 2 && axes[1] == axes[0] + 1) {
    const bool is_last = axes[1] + 1 == rank;
    return has_colours_at(input, is_last ? axes[0] - 1 : rank - 1) ? image_side : feature_map_side;
  }
  const bool is_sound = axes.size() == 1 && axes[0] + 1 == rank &&
                        (rank <= 2 || (rank == 3 && has_colours_at(input, 1)));
  return is_sound ? samples_per_second : sequence_length;
}

/// A size that several inputs share is the least that any of them suggests.
NamedNumbers usual_sizes(std::span<const TensorInfo> inputs, const std::set<std::string>& batches) {
  NamedNumbers sizes;
  for (const std::string& name : batches) sizes[name] = 1;
  for (const TensorInfo& input : inputs) {
    std::vector<std::size_t> axes;
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&input.shape[axis]);
      if (name != nullptr && !batches.contains(*name)) axes.push_back(axis);
    }
    for (const std::size_t axis : axes) {
      const std::int64_t usual = usual_size(input, axes);
      std::int64_t& size =
          sizes.try_emplace(std::get<std::string>(input.shape[axis]), usual).first->second;
      size = std::min(size, usual);
    }
  }
  return sizes;
}

Shape shape_at(const TensorInfo& input, const NamedNumbers& sizes) {
  Shape shape;
  for (const Dim& dim : input.shape) {
    const auto* name = std::get_if<std::string>(&dim);
    shape.push_back(name != nullptr ? sizes.at(*name) : std::get<std::int64_t>(dim));
  }
  return shape;
}

/// Whether the sizes that were chosen leave an input small, or could not make it smaller.
bool is_affordable(const TensorInfo& input, const NamedNumbers& sizes, const NamedNumbers& known) {
  const Shape shape = shape_at(input, sizes);
  double elements = 1;
  bool could_shrink = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto* name = std::get_if<std::string>(&input.shape[axis]);
    elements *= static_cast<double>(shape[axis]);
    could_shrink = could_shrink || (name != nullptr && !known.contains(*name) && shape[axis] > 1);
  }
  return elements <= max_elements || !could_shrink;
}

/// What one size may have to be, given the others: the sum of two, as a mask spans the past and the
/// new tokens, or the same as another. The largest comes first.
std::set<std::int64_t, std::greater<>> related_sizes(const NamedNumbers& sizes,
                                                     const std::string& name) {
  std::map<std::int64_t, int> counts{{1, 1}};
  for (const auto& [other, size] : sizes) counts[size] += other == name ? 0 : 1;
  std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  std::set<std::int64_t, std::greater<>> related;
  for (const auto& [a, count] : counts) {
    if (a == 1) continue;
    related.insert(a);
    for (const auto& entry : counts) {
      if (entry.first != a || count > 1) related.insert(a + entry.first);
    }
  }
  return related;
}

/// The open size that follows the batch in the first input that has one, or else its longest.
std::int64_t length_of(std::span<const TensorInfo> inputs, const NamedNumbers& sizes) {
  for (const TensorInfo& input : inputs) {
    if (input.shape.size() < 2) continue;
    const Shape shape = shape_at(input, sizes);
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      if (input.shape[axis].index() == 1) return shape[axis];
    }
    return *std::max_element(shape.begin() + 1, shape.end());
  }
  return 1;
}

/// Small inputs that say how much work there is to do.
std::optional<std::int64_t> meant_value(const TensorInfo& input, const Shape& shape,
                                        std::int64_t length) {
  if (shape.size() > 1 || size_of(input.dtype) == 1) return std::nullopt;
  if (is_float(input.dtype)) {
    const bool is_factor = mentions(input.name, {"scale", "speed", "length", "lens"});
    return is_factor && (shape.empty() || shape[0] <= 4) ? std::optional(1) : std::nullopt;
  }
  if (size_of(input.dtype) < 4) return std::nullopt;
  if (input.name == "sr" || mentions(input.name, {"_rate"})) return samples_per_second;
  return mentions(input.name, {"len"}) ? std::optional(length) : std::nullopt;
}

template <class T, class Next>
void fill(const Array& array, const Next& next) {
  std::generate_n(array.data<T>(), array.size(), next);
}

void fill_sample(const Array& array, std::optional<std::int64_t> value, std::mt19937& random) {
  const DType type = array.dtype();
  const auto real = [&] {
    return value ? static_cast<float>(*value) : std::uniform_real_distribution<float>(0, 1)(random);
  };
  const auto whole = [&] { return value.value_or(1); };
  if (type == DType::Float64) return fill<double>(array, real);
  if (type == DType::Float32) return fill<float>(array, real);
  if (is_half(type)) return fill<std::uint16_t>(array, [&] { return float_to_half(type, real()); });
  if (type == DType::Bool) return fill<bool>(array, [] { return true; });
  if (size_of(type) == 8) return fill<std::int64_t>(array, whole);
  if (size_of(type) == 4) return fill<std::int32_t>(array, whole);
  std::generate_n(array.data<std::uint8_t>(), array.bytes(), std::ref(random));
}

Samples make_up(const Metadata& metadata, std::map<std::string, Array> feeds,
                const NamedNumbers& sizes, bool reads_names) {
  Samples samples{.sizes = sizes};
  std::mt19937 random;
  const std::int64_t length = length_of(metadata.inputs, sizes);
  for (const TensorInfo& input : metadata.inputs) {
    if (feeds.contains(input.name)) continue;
    const Array sample(input.dtype, shape_at(input, sizes));
    const auto value = reads_names ? meant_value(input, sample.shape(), length) : std::nullopt;
    if (value) samples.values[input.name] = *value;
    fill_sample(sample, value, random);
    feeds[input.name] = sample;
  }
  samples.inputs = order_inputs(metadata, feeds);
  return samples;
}

}  // namespace

NamedNumbers sizes_of(std::span<const TensorInfo> inputs,
                      const std::map<std::string, Array>& given) {
  Metadata present;
  for (const TensorInfo& input : inputs) {
    if (given.contains(input.name)) present.inputs.push_back(input);
  }
  if (present.inputs.size() < given.size()) present.inputs.assign(inputs.begin(), inputs.end());
  const std::vector<Array> arrays = order_inputs(present, given);
  NamedNumbers sizes;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const TensorInfo& input = present.inputs[i];
    check_type(input, arrays[i]);
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (const auto* name = std::get_if<std::string>(&input.shape[axis]))
        sizes.try_emplace(*name, arrays[i].shape()[axis]);
    }
  }
  return sizes;
}

std::vector<NamedNumbers> likely_sizes(std::span<const TensorInfo> inputs,
                                       const NamedNumbers& known) {
  const std::set<std::string> batches = batch_sizes(inputs);
  std::vector<NamedNumbers> bases(1 + other_sizes.size(), usual_sizes(inputs, batches));
  for (std::size_t i = 0; i < bases.size(); ++i) {
    for (auto& [name, size] : bases[i]) {
      if (i > 0 && !batches.contains(name)) size = other_sizes[i - 1];
      if (known.contains(name)) size = known.at(name);
    }
  }
  std::vector<NamedNumbers> choices;
  const auto offer = [&](const NamedNumbers& sizes) {
    const auto fits = [&](const TensorInfo& input) { return is_affordable(input, sizes, known); };
    if (std::ranges::all_of(inputs, fits) && std::ranges::count(choices, sizes) == 0)
      choices.push_back(sizes);
  };
  const auto offer_with = [&](NamedNumbers sizes, const std::string& name, std::int64_t size) {
    sizes[name] = size;
    if (!known.contains(name) && choices.size() < max_choices) offer(sizes);
  };
  const auto ample = std::span(bases).first(bases.size() - 1);
  for (const NamedNumbers& base : ample) {
    offer(base);
    // One size may be tied to the rest. Batches are all 1, unless some sizes are given.
    for (const auto& [name, size] : base) {
      if (batches.contains(name) && known.empty()) continue;
      for (const std::int64_t related : related_sizes(base, name)) offer_with(base, name, related);
    }
  }
  // A size of 1 often passes only because it broadcasts, and leaves little work, so it comes last.
  for (const NamedNumbers& base : ample) {
    for (const auto& [name, size] : base) offer_with(base, name, 1);
  }
  offer(bases.back());
  return choices;
}

Samples sample_inputs(Session& session, const std::map<std::string, Array>& given) {
  const Metadata& metadata = session.metadata();
  const NamedNumbers known = sizes_of(metadata.inputs, given);
  if (given.size() == metadata.inputs.size()) return {order_inputs(metadata, given)};
  const Clock::time_point deadline = Clock::now() + max_search_time;
  std::string complaint;
  for (const NamedNumbers& sizes : likely_sizes(metadata.inputs, known)) {
    for (const bool reads_names : {true, false}) {
      Samples samples = make_up(metadata, given, sizes, reads_names);
      std::erase_if(samples.sizes, [&](const auto& size) { return known.contains(size.first); });
      try {
        session.run_from(session.state(), samples.inputs);
        return samples;
      } catch (const InvalidInput& error) {
        if (complaint.empty()) complaint = error.what();
      }
      if (samples.values.empty()) break;
    }
    if (Clock::now() > deadline) break;
  }
  throw InvalidInput(complaint +
                     "; some inputs were made up, so give real ones with --input or --inputs");
}

std::string describe(const NamedNumbers& numbers) {
  std::vector<std::string> parts;
  for (const auto& [name, number] : numbers)
    parts.push_back(printable(name) + "=" + std::to_string(number));
  return join(parts);
}

}  // namespace tw::runtime
