// The files of a Hugging Face checkpoint.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "import/language/config.h"
#include "import/language/weight_types.h"
#include "support/check.h"
#include "support/text.h"

namespace tw::language {

/// Throws `InvalidModel` unless the text is a JSON object.
nlohmann::json parse_object(std::string_view text);

/// The settings in the text of a JSON file.
Config parse_config(std::string_view text);

/// The tensors of one safetensors file. Masks and tables that old exports hold are left out.
StoredTensors parse_safetensors(const Array& file);

// Errors name the file within the folder.
bool has_file(const std::string& folder, const std::string& name);
Config read_config(const std::string& folder, const std::string& name);
StoredTensors read_tensors(const std::string& folder);
Array map_in(const std::string& folder, const std::string& name);

template <class Parse>
auto read_in(const std::string& folder, const std::string& name, const Parse& parse) {
  const Array file = map_in(folder, name);
  return with_context([&] { return printable(name); }, [&] { return parse(file); });
}

}  // namespace tw::language
