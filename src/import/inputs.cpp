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
  explicit Sizes(const ImportOptions& options) {
    for (const auto& [name, size] : options.dims) {
      if (size < 0) throw InvalidInput(fmt::format("the size {} is negative", quote(name)));
      sizes_[name] = size;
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
      } else if (const auto known =
                     as_integer(sizes_.try_emplace(*name, shape[axis]).first->second);
                 known != shape[axis]) {
        refuse(fmt::format("{} is {} elsewhere", quote(*name), *known));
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
      shape.push_back(name == nullptr
                          ? Expr(std::get<std::int64_t>(dim))
                          : sizes_.try_emplace(*name, size_variable(*name)).first->second);
    }
    return shape;
  }

 private:
  std::map<std::string, Expr> sizes_;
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

std::map<std::string, Term> declare_inputs(Composer& composer,
                                           const std::vector<DeclaredInput>& declared,
                                           const std::map<std::string, Array>& weights,
                                           const ImportOptions& options) {
  std::vector<DeclaredInput> inputs = declared;
  expect_known(options.dims, name_sizes(inputs), "symbolic size");
  std::vector<std::string> names;
  for (const DeclaredInput& input : inputs) names.push_back(input.name);
  expect_known(options.shapes, names, "input");
  for (const auto& [name, array] : weights) names.push_back(name);
  expect_known(options.constants, names, "input or initializer");

  Sizes sizes(options);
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
