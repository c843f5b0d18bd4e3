#pragma once

#include <string>

#include "tilewright/attrs.h"

namespace tw {

std::string attr_to_string(const Attr& attr);
bool same(const Attrs& a, const Attrs& b);

}  // namespace tw
