// What a compiled library depends on, as text and as fingerprints.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "target/target.h"
#include "tilewright/array.h"
#include "tilewright/options.h"

namespace tw {

/// A hash of the pieces' bytes, however they are divided. Large ones take several threads.
std::string digest_of(std::span<const Array> pieces);

/// The same for a file, or nothing unless it is a regular one that can be read.
std::optional<std::string> digest_of_file(const std::string& path);

/// All the options that bear on the code, except for those that are code themselves.
std::string spell_options(const CompileOptions& options);

/// Whether any kernel may come from the user's functions or plug-ins, which no key can describe.
bool depends_on_outside_code(const CompileOptions& options);

/// A hash of a model's contents, the options, the records, the targets and the compiler.
std::string cache_key(const std::string& contents, const CompileOptions& options,
                      std::span<const Target> targets);

}  // namespace tw
