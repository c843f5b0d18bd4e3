#pragma once

#include <set>
#include <string>
#include <vector>

namespace tw {

/// The `name` of each item. One that has come before gains "_1", "_2" or the next that is free.
template <class Items>
std::vector<std::string> distinct_names(const Items& items) {
  std::set<std::string> taken;
  for (const auto& item : items) taken.insert(item.name);
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const auto& item : items) {
    std::string& name = names.emplace_back(item.name);
    if (seen.insert(name).second) continue;
    for (int i = 1; !taken.insert(name).second; ++i) name = item.name + "_" + std::to_string(i);
  }
  return names;
}

}  // namespace tw
