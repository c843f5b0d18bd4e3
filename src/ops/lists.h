// Cutting and joining shapes and indices.
#pragma once

#include "graph/attrs.h"

namespace tw {

inline Exprs part(const Exprs& list, std::ptrdiff_t begin, std::ptrdiff_t end) {
  return {list.begin() + begin, list.begin() + end};
}

inline Exprs part(const Exprs& list, std::ptrdiff_t begin) {
  return {list.begin() + begin, list.end()};
}

inline Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `list` with the entry at `axis` replaced.
inline Exprs replaced(Exprs list, int axis, Expr value) {
  list[axis] = std::move(value);
  return list;
}

}  // namespace tw
