// Made-up inputs, at which a model is valid and does about the work that it does in use.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace tw::runtime {

using NamedNumbers = std::map<std::string, std::int64_t>;

/// The open sizes that the given arrays decide. Throws `InvalidInput` if one suits no input.
NamedNumbers sizes_of(std::span<const TensorInfo> inputs,
                      const std::map<std::string, Array>& given);

/// Values for all open sizes, the likeliest first. Each choice includes those that are `known`.
std::vector<NamedNumbers> likely_sizes(std::span<const TensorInfo> inputs,
                                       const NamedNumbers& known);

struct Samples {
  std::vector<Array> inputs;  ///< In the model's order.
  NamedNumbers sizes;         ///< The open sizes that were chosen.
  NamedNumbers values;        ///< What fills the inputs whose names say what they mean.
};

/// Makes up the inputs that `given` lacks, at the first of the likely sizes at which the session's
/// next run succeeds. Its state stays as it is. Floats and narrow integers are random; wider
/// integers and booleans are 1, since they are mostly indices and masks.
Samples sample_inputs(Session& session, const std::map<std::string, Array>& given);

/// Such as "batch=1, length=128".
std::string describe(const NamedNumbers& numbers);

}  // namespace tw::runtime
