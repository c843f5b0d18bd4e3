#pragma once

#include <span>

#include "tilewright/language.h"

namespace tw::language {

/// Throws `InvalidInput` unless each token is from 0 to `vocabulary_size` - 1.
void check_tokens(std::span<const Token> tokens, std::int64_t vocabulary_size);

}  // namespace tw::language
