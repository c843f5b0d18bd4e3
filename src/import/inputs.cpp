#include "import/inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/strided.h"
#include "support/suggest.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

template <class Map>
void expect_known(const Map& given, const std::vector<std::string>& known, std::string_view kind) {
  for (const auto& [name, value] : given) {
    if (std::ranges::find(known, name) != known.end()) continue;
    throw InvalidInput(
        fmt::format("the model has no {} {}{}", kind, quote(name), did_you_mean(name, known)));
  }
}

/// Names each size that has none after its input and axis. Returns all the names.
std::vector<std::string> name_sizes(std::vector<DeclaredInput>& inputs) {
  std::set<std::string> names;
  for (const bool unnamed : {false, true}) {
    for (DeclaredInput& input : inputs) {
      for (std::size_t axis = 0; input.shape && axis < input.shape->size(); ++axis) {
        auto* name = std::get_if<std::string>(&(*input.shape)[axis]);
        if (name == nullptr || name->empty() != unnamed) continue;
        if (unnamed) *name = fmt::format("{}_dim{}", input.name, axis);
        while (!names.insert(*name).second && unnamed) *name += '_';
      }
    }
  }
  return {names.begin(), names.end()};
}

/// The sizes that the options pin, by name.
class Sizes {
 public:
  Sizes(const ImportOptions& options, const SizeGroups& groups)
      : options_(options), groups_(groups) {
    for (const auto& [name, size] : options.dims) {
      if (size < 0) throw InvalidInput(fmt::format("the size {} is negative", quote(name)));
      pinned_[name] = size;
    }
  }

  void pin(const DeclaredInput& input, const Ints& shape) {
    const auto refuse = [&](const std::string& reason) {
      throw InvalidInput(fmt::format("the input {} cannot have the shape {}: {}", quote(input.name),
                                     shape_text(shape), reason));
    };
    if (std::ranges::any_of(shape, [](auto size) { return size < 0; }))
      refuse("a size is negative");
    if (!input.shape) return;
    const std::string declared = "the model declares " + shape_text(*input.shape);
    if (input.shape->size() != shape.size()) refuse(declared);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&(*input.shape)[axis]);
      if (name == nullptr) {
        if (std::get<std::int64_t>((*input.shape)[axis]) != shape[axis]) refuse(declared);
      } else if (const std::int64_t known = pinned_.try_emplace(*name, shape[axis]).first->second;
                 known != shape[axis]) {
        if (groups_.empty() || options_.dims.contains(*name))
          refuse(fmt::format("{} is {} elsewhere", quote(*name), known));
        disputed_.insert(*name);
      }
    }
  }

  Shape shape_of(const DeclaredInput& input) {
    if (!input.shape) {
      throw Unsupported(fmt::format(
          "the input {0} has no declared rank; fix it with --shape {0}=SIZES", quote(input.name)));
    }
    Shape shape;
    for (const Dim& dim : *input.shape) {
      const auto* name = std::get_if<std::string>(&dim);
      if (name == nullptr || (pinned_.contains(*name) && !disputed_.contains(*name))) {
        shape.emplace_back(name == nullptr ? std::get<std::int64_t>(dim) : pinned_.at(*name));
        continue;
      }
      const auto listed = groups_.find({input.name, shape.size()});
      const int group = listed == groups_.end() ? 0 : listed->second;
      shape.push_back(symbols_.try_emplace({*name, group}, size_variable(*name)).first->second);
    }
    return shape;
  }

 private:
  const ImportOptions& options_;
  const SizeGroups& groups_;
  std::map<std::string, std::int64_t> pinned_;
  std::set<std::string> disputed_;  ///< Pinned to several sizes, which says nothing of other uses.
  std::map<std::pair<std::string, int>, Expr> symbols_;
};

/// The caller's array may be unaligned, and need not outlive the import.
Array given_constant(const std::string& name, const Array& array, DType expected) {
  if (array.dtype() != expected) {
    throw InvalidInput(fmt::format("the constant {} is {} but the model declares {}", quote(name),
                                   dtype_name(array.dtype()), dtype_name(expected)));
  }
  return clone(array);
}

}  // namespace

void refuse_signature(const ImportOptions& options) {
  if (options.signature.empty()) return;
  throw InvalidInput(fmt::format("there is no signature {}; only a TFLite file has signatures",
                                 quote(options.signature)));
}

std::map<std::string, Term> declare_inputs(Composer& composer,
                                           const std::vector<DeclaredInput>& declared,
                                           const std::map<std::string, Array>& weights,
                                           const ImportOptions& options, const SizeGroups& groups) {
  std::vector<DeclaredInput> inputs = declared;
  expect_known(options.dims, name_sizes(inputs), "symbolic size");
  std::vector<std::string> names;
  for (const DeclaredInput& input : inputs) names.push_back(input.name);
  expect_known(options.shapes, names, "input");
  for (const auto& [name, array] : weights) names.push_back(name);
  expect_known(options.constants, names, "input or initializer");

  Sizes sizes(options, groups);
  for (const DeclaredInput& input : inputs) {
    if (options.shapes.contains(input.name)) sizes.pin(input, options.shapes.at(input.name));
    if (options.constants.contains(input.name)) {
      sizes.pin(input, options.constants.at(input.name).shape());
    }
  }

  std::map<std::string, Term> terms;
  for (const DeclaredInput& input : inputs) {
    if (terms.contains(input.name)) {
      throw InvalidModel(fmt::format("there are two inputs named {}", quote(input.name)));
    }
    const auto constant = options.constants.find(input.name);
    const auto shape = options.shapes.find(input.name);
    if (constant != options.constants.end()) {
      terms[input.name] =
          composer.constant(given_constant(input.name, constant->second, input.dtype));
    } else {
      terms[input.name] = composer.input(
          input.name, {input.dtype, shape == options.shapes.end() ? sizes.shape_of(input)
                                                                  : to_shape(shape->second)});
    }
  }
  for (const auto& [name, array] : weights) {
    const auto constant = options.constants.find(name);
    terms[name] = composer.constant(constant == options.constants.end()
                                        ? array
                                        : given_constant(name, constant->second, array.dtype()));
  }
  for (const auto& [name, term] : terms) composer.name(term, name);
  return terms;
}

}  // namespace tw
