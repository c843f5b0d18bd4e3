#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tw::runner {

using Row = std::vector<std::string>;

/// Lines with the cells in columns. `alignment` has a '<' or a '>' for each column.
std::string format_table(const std::vector<Row>& rows, std::string_view alignment);

}  // namespace tw::runner
