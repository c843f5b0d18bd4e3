// Several values as one expression. A tuple has the type `UInt64`, but no bits: it can only be
// stored, loaded, chosen and taken apart. So schedules treat a reduction over tuples as any other.
#pragma once

#include <vector>

#include "ir/stmt.h"

namespace tw {

Expr tuple_of(std::vector<Expr> fields);

/// The field at `position`, which was given to `tuple_of` as a `type`.
Expr field_of(const Expr& tuple, std::size_t position, DType type);

bool is_tuple(const Expr& expr);

/// Replaces each tensor and variable of tuples by one for each field. The statement must allocate
/// all such tensors.
Stmt split_tuples(const Stmt& stmt);

}  // namespace tw
