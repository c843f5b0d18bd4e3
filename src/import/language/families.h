// The families of language models. One table serves GGUF files and checkpoint folders.
#pragma once

#include <string_view>
#include <vector>

#include "import/language/config.h"

namespace tw::language {

/// Pairs of our name for something and another.
using Names = std::vector<std::pair<std::string_view, std::string_view>>;

/// How a family differs from Llama.
struct Family {
  std::string_view model_type;    ///< In config.json.
  std::string_view architecture;  ///< In GGUF.
  std::string_view marker;        ///< A key that tells it from earlier rows of that architecture.

  /// What transformers assumes. A feature, such as a window, exists only where its key is listed.
  Config defaults;
  Names keys;     ///< Of config.json, where they are not Llama's.
  Names tensors;  ///< Of a checkpoint, by their names in GGUF, where they are not Llama's.

  bool interleaves = false;  ///< GGUF has reordered q and k so that neighbours rotate together.
  bool biased_qkv = false;
  bool head_norms = false;  ///< Each head of q and k is normalized.

  /// Both branches of a layer also end in a norm, a checkpoint's norms scale by 1 + w, and
  /// embeddings are multiplied by the root of the width.
  bool sandwich = false;

  /// Learned positions, layer norms, biases everywhere, no gate, and in a checkpoint the layers'
  /// matrices as [in, out].
  bool classic = false;

  bool has(std::string_view key) const { return defaults.lists(key); }
};

const std::vector<Family>& all_families();

/// What a checkpoint may call the tensor that GGUF calls `role`, from the likeliest on. "{}" stands
/// for the number of an expert.
std::vector<std::string_view> checkpoint_names(const Family& family, std::string_view role);

}  // namespace tw::language
