#include "values.h"

#include "runtime/thread_count.h"
#include "tilewright/error.h"

namespace tw::python {
namespace {

std::string bytes_of(nb::handle object) {
  const auto bytes = nb::borrow<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

void reject_type(nb::handle given, std::string_view what, std::string_view expected) {
  PyErr_Clear();
  throw InvalidInput(std::string(what) + " must be " + std::string(expected) + ", not " +
                     nb::inst_name(given).c_str());
}

nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::list to_python(std::span<const std::string> texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_python(text));
  return list;
}

std::string to_text(nb::handle text, std::string_view what) {
  const nb::object bytes =
      nb::steal(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) reject_type(text, what, "a string");
  return bytes_of(bytes);
}

std::string to_path(nb::handle path) {
  nb::object name = nb::steal(PyOS_FSPath(path.ptr()));
  if (name.is_valid() && nb::isinstance<nb::str>(name)) {
    name = nb::steal(PyUnicode_EncodeFSDefault(name.ptr()));
  }
  if (!name.is_valid()) reject_type(path, "a file's name", "a path");
  return bytes_of(name);
}

std::int64_t to_integer(nb::handle number, std::string_view what) {
  const nb::object integer = nb::steal(PyNumber_Index(number.ptr()));
  if (!integer.is_valid()) reject_type(number, what, "an integer");
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) throw InvalidInput(std::string(what) + " does not fit in 64 bits");
  return value;
}

int to_threads(nb::handle threads) {
  return threads.is_none() ? 0 : runtime::thread_count(to_integer(threads, "`threads`"));
}

void for_each_item(nb::handle mapping, std::string_view what,
                   const std::function<void(const std::string&, nb::handle)>& visit) {
  if (mapping.is_none()) return;
  const bool is_dict = nb::isinstance<nb::dict>(mapping);
  if (!is_dict && !nb::hasattr(mapping, "keys")) reject_type(mapping, what, "a mapping from names");
  const auto items = is_dict ? nb::borrow<nb::dict>(mapping)
                             : nb::borrow<nb::dict>(nb::builtins()["dict"](mapping));
  for (const auto& [key, value] : items) visit(to_text(key, "a name"), value);
}

}  // namespace tw::python
