// The files of a Hugging Face checkpoint.
#pragma once

#include <string>

#include "import/language/config.h"
#include "import/language/weight_types.h"

namespace tw::language {

/// The settings in the text of a JSON file.
Config parse_config(std::string_view text);

/// The tensors of one safetensors file. Masks and tables that old exports hold are left out.
StoredTensors parse_safetensors(const Array& file);

// Errors name the file within the folder.
bool has_file(const std::string& folder, const std::string& name);
Config read_config(const std::string& folder, const std::string& name);
StoredTensors read_tensors(const std::string& folder);

}  // namespace tw::language
