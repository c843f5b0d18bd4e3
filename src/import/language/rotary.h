// The angles of rotary embeddings, with each kind of scaling.
#pragma once

#include "import/language/checkpoint.h"
#include "ops/composer.h"

namespace tw::language {

/// Each is [positions, 1, pairs].
struct RotaryTables {
  Term cosines, sines;
};

/// The tables for a run that ends at `length`, of the global layers or of those with a window.
RotaryTables rotary_tables(const Checkpoint& model, std::int64_t head_size, bool is_local,
                           const Term& positions, const Expr& length);

/// The length beyond which a run takes other frequencies, or 0 if none does.
std::int64_t short_context(const Checkpoint& model);

}  // namespace tw::language
