// Conversions of plain values. Each throws `InvalidInput` for an object of the wrong kind.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bindings.h"

namespace tw::python {

/// Throws an error such as "`threads` must be an integer, not str".
[[noreturn]] void reject_type(nb::handle given, std::string_view what, std::string_view expected);

/// Names in models are bytes. Those that are not UTF-8 cross as lone surrogates, as paths do.
nb::str to_python(std::string_view text);
nb::list to_python(std::span<const std::string> texts);
std::string to_text(nb::handle text, std::string_view what);

/// Takes `str`, `bytes` and `os.PathLike`.
std::string to_path(nb::handle path);

/// Takes anything with `__index__`, such as numpy's integers.
std::int64_t to_integer(nb::handle number, std::string_view what);

/// `None` is 0, the default.
int to_threads(nb::handle threads);

/// Copies of the items.
template <class Item>
nb::list to_list(const std::vector<Item>& items) {
  nb::list list;
  for (const Item& item : items) list.append(nb::cast(item, nb::rv_policy::copy));
  return list;
}

/// Copies of the items of a map whose keys are names.
template <class Map>
nb::dict to_dict(const Map& items) {
  nb::dict dict;
  for (const auto& [name, item] : items) dict[to_python(name)] = item;
  return dict;
}

/// Visits the items of a mapping whose keys are names. `None` has no items.
void for_each_item(nb::handle mapping, std::string_view what,
                   const std::function<void(const std::string&, nb::handle)>& visit);

}  // namespace tw::python
