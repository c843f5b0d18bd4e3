// A language model as either format gives it. Errors leave it to the caller to name the path.
#pragma once

#include <string>

#include "import/language/families.h"
#include "import/language/gguf.h"

namespace tw::language {

struct Checkpoint {
  const Family* family = nullptr;
  Config config;  ///< With the family's defaults, and under Llama's keys.
  StoredTensors tensors;
  bool is_gguf = false;

  /// The most tokens that a session may hold.
  std::int64_t context_length() const { return config.count("max_position_embeddings"); }
};

Checkpoint read_checkpoint(const Gguf& file);

/// From a folder with config.json and safetensors, whole or sharded.
Checkpoint read_checkpoint(const std::string& folder);

}  // namespace tw::language
