#include "import/language/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "import/composites.h"
#include "ops/products.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

/// What comes before `ending` in the first name that has it.
std::optional<std::string> prefix_of(const StoredTensors& tensors, std::string_view ending) {
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return std::nullopt;
}

std::string of_expert(std::string name, std::int64_t expert) {
  const std::size_t place = name.rfind("{}");
  return place == std::string::npos ? name : name.replace(place, 2, std::to_string(expert));
}

}  // namespace

Parameters::Parameters(const Checkpoint& model, Composer& composer)
    : model_(model), composer_(composer) {
  if (model.is_gguf) return;
  model_prefix_ = prefix_of(model.tensors, name_of("token_embd", ".weight")).value_or("model.");
  output_prefix_ = prefix_of(model.tensors, name_of("output", ".weight")).value_or("");
}

void Parameters::enter(std::optional<std::int64_t> layer) {
  const std::string_view layers =
      model_.is_gguf ? "blk" : checkpoint_names(*model_.family, "blk")[0];
  layer_prefix_ = layer ? fmt::format("{}.{}.", layers, *layer) : "";
}

std::vector<std::string> Parameters::names_of(std::string_view role,
                                              std::string_view suffix) const {
  const std::string prefix = role == "output" ? output_prefix_ : model_prefix_ + layer_prefix_;
  std::vector<std::string> names;
  for (const std::string_view stem :
       model_.is_gguf ? std::vector{role} : checkpoint_names(*model_.family, role)) {
    // A checkpoint's stack of experts is no module, and so has no suffix.
    const bool is_stack = stem.starts_with("mlp.experts.") && stem.find('{') == std::string::npos;
    names.push_back(
        fmt::format("{}{}{}", prefix, stem, is_stack && suffix == ".weight" ? "" : suffix));
  }
  return names;
}

std::string Parameters::name_of(std::string_view role, std::string_view suffix) const {
  const std::vector<std::string> names = names_of(role, suffix);
  const auto found = std::ranges::find_if(names, [&](const std::string& name) {
    return model_.tensors.contains(of_expert(name, 0)) && !used_.contains(name);
  });
  return found == names.end() ? names.at(0) : *found;
}

bool Parameters::has(std::string_view role, std::string_view suffix) const {
  return model_.tensors.contains(of_expert(name_of(role, suffix), 0));
}

const StoredTensor& Parameters::find(const std::string& name) const {
  const auto found = model_.tensors.find(name);
  if (found != model_.tensors.end()) return found->second;
  throw InvalidModel(fmt::format("the tensor {} is missing", quote(name)));
}

const StoredTensor& Parameters::take(const std::string& name, const Ints& shape) {
  const StoredTensor& tensor = find(name);
  if (tensor.shape != shape) {
    throw InvalidModel(fmt::format("the tensor {} has the shape {}, but the settings call for {}",
                                   quote(name), shape_text(tensor.shape), shape_text(shape)));
  }
  used_.insert(name);
  return tensor;
}

std::int64_t Parameters::rows_of(std::string_view role) const {
  const Ints& shape = find(name_of(role, ".weight")).shape;
  return shape.empty() ? 1 : shape[0];
}

Term Parameters::tensor(std::string_view role, const Ints& shape, std::string_view suffix) {
  const std::string name = name_of(role, suffix);
  const StoredTensor& stored = take(name, shape);
  composer_.set_source(name.substr(0, name.rfind('.')));
  return decode_rows(*stored.type, composer_.constant(stored_rows(stored)));
}

StoredTensor Parameters::take_experts(std::string_view role, const Ints& shape) {
  const std::string name = name_of(role, ".weight");
  if (of_expert(name, 0) == name) return take(name, shape);
  std::vector<const StoredTensor*> experts;
  for (std::int64_t e = 0; e < shape[0]; ++e) {
    experts.push_back(&take(of_expert(name, e), {shape[1], shape[2]}));
    if (experts.back()->type == experts[0]->type) continue;
    throw Unsupported(fmt::format("the tensor {} is {}, but the first expert's is {}",
                                  quote(of_expert(name, e)), experts.back()->type->name,
                                  experts[0]->type->name));
  }
  const std::int64_t size = experts[0]->bytes.size();
  const Array stack = spill_.allocate(DType::UInt8, {shape[0] * size});
  for (std::int64_t e = 0; e < shape[0]; ++e)
    std::memcpy(stack.data() + e * size, experts[e]->bytes.data(), size);
  return {experts[0]->type, shape, stack};
}

/// Puts the rows of q or k back in the order in which the halves of a head rotate together, which
/// suits vectors better.
Term Parameters::in_halves(const Term& rows, const Projection& part) const {
  if (part.rotated_heads == 0 || !model_.is_gguf || !model_.family->interleaves) return rows;
  const Shape pairs{part.rotated_heads, part.size / part.rotated_heads / 2, 2,
                    product(rows.shape()) / part.size};
  return reshape(transpose(reshape(rows, pairs), {0, 2, 1, 3}), rows.shape());
}

Terms Parameters::project(const Term& x, std::span<const Projection> parts, const Term& chosen,
                          std::int64_t experts) {
  const std::int64_t depth = as_integer(x.size(-1)).value();
  const bool is_transposed = model_.family->classic && !model_.is_gguf;
  std::vector<StoredTensor> matrices;
  for (const Projection& part : parts) {
    matrices.push_back(chosen.defined()
                           ? take_experts(part.role, {experts, part.size, depth})
                           : take(name_of(part.role, ".weight"),
                                  is_transposed ? Ints{depth, part.size} : Ints{part.size, depth}));
  }
  Terms results;
  for (std::size_t first = 0, end = 1; first < parts.size(); first = end++) {
    while (end < parts.size() && matrices[end].type == matrices[first].type) ++end;
    const Terms alike = project_alike(x, parts.subspan(first, end - first),
                                      std::span(matrices).subspan(first, end - first), chosen);
    results.insert(results.end(), alike.begin(), alike.end());
  }
  return results;
}

Terms Parameters::project_alike(const Term& x, std::span<const Projection> parts,
                                std::span<const StoredTensor> matrices, const Term& chosen) {
  const auto is_biased = [&](const Projection& part) {
    return part.is_biased || (model_.is_gguf && !chosen.defined() && has(part.role, ".bias"));
  };
  const bool has_bias = std::ranges::any_of(parts, is_biased);
  Terms rows;
  Terms biases;
  Exprs sizes;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Projection& part = parts[i];
    sizes.emplace_back(part.size);
    rows.push_back(in_halves(composer_.constant(stored_rows(matrices[i])), part));
    if (has_bias) biases.push_back(in_halves(tensor(part.role, {part.size}, ".bias"), part));
  }
  const std::string name = of_expert(name_of(parts[0].role, ".weight"), 0);
  composer_.set_source(name.substr(0, name.rfind(".weight")));
  const bool is_transposed = model_.family->classic && !model_.is_gguf;
  Term weights = decode_rows(*matrices[0].type, concat(rows, is_transposed ? -1 : -2));
  if (!is_transposed) weights = move_axis(weights, -1, -2);
  if (chosen.defined()) weights = gather(weights, chosen, 0);
  Term y = composer_.apply(rounding_matmul(), {x, weights})[0];
  if (has_bias) y = y + concat(biases, 0);
  return cut(y, -1, sizes);
}

bool Parameters::is_copy(std::string_view role, std::string_view other) {
  const StoredTensor& first = find(name_of(role, ".weight"));
  const std::string name = name_of(other, ".weight");
  const StoredTensor& second = find(name);
  const bool is_same = first.type == second.type && first.shape == second.shape &&
                       bytes_text(first.bytes) == bytes_text(second.bytes);
  if (is_same) used_.insert(name);
  return is_same;
}

void Parameters::check_all_used() const {
  for (const auto& [name, tensor] : model_.tensors) {
    if (used_.contains(name)) continue;
    throw InvalidModel(fmt::format("the tensor {} has no place in a {} model with these settings",
                                   quote(name), model_.family->model_type));
  }
}

}  // namespace tw::language
