// Applies the user's `ImportOptions` to the inputs that a model of any format declares.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/composer.h"
#include "tilewright/options.h"
#include "tilewright/signature.h"

namespace tw {

struct DeclaredInput {
  std::string name;
  DType dtype = DType::Float32;
  std::optional<std::vector<Dim>> shape;  ///< An empty name is a size that has none.
};

/// By input and axis, a number. Sizes of one name are one size only if they have the same number,
/// which is 0 where none is listed.
using SizeGroups = std::map<std::pair<std::string, std::size_t>, int>;

/// Gives a term to each input, and each of `weights` its value or the one that replaces it.
/// Throws `InvalidInput` at an option that does not suit the model.
std::map<std::string, Term> declare_inputs(Composer& composer,
                                           const std::vector<DeclaredInput>& inputs,
                                           const std::map<std::string, Array>& weights,
                                           const ImportOptions& options,
                                           const SizeGroups& groups = {});

/// Throws `InvalidInput` if the options name a signature, for a source that is no TFLite file.
void refuse_signature(const ImportOptions& options);

}  // namespace tw
