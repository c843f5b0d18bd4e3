#include "graph/attrs.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/expr.h"
#include "tilewright/error.h"

namespace tw {
namespace {

template <class T>
const T& get(const Attrs& attrs, const std::string& name) {
  const auto found = attrs.find(name);
  const T* value = found == attrs.end() ? nullptr : std::get_if<T>(&found->second);
  if (value == nullptr) {
    throw InvalidModel(fmt::format("there is no attribute {:?} of the expected kind", name));
  }
  return *value;
}

/// Tells the two zeros apart, and takes a NaN to equal itself.
bool same_bits(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

struct Same {
  bool operator()(double a, double b) const { return same_bits(a, b); }
  bool operator()(const Reals& a, const Reals& b) const {
    return std::ranges::equal(a, b, same_bits);
  }
  bool operator()(const Exprs& a, const Exprs& b) const { return same(a, b); }
  template <class A, class B>
  bool operator()(const A& a, const B& b) const {
    if constexpr (std::is_same_v<A, B>) {
      return a == b;
    } else {
      return false;
    }
  }
};

struct Print {
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const std::string& value) const { return fmt::format("{:?}", value); }
  std::string operator()(DType value) const { return std::string(dtype_name(value)); }
  std::string operator()(const Expr& value) const { return to_string(value); }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    std::string text;
    for (const T& value : values) text += (text.empty() ? "" : ", ") + (*this)(value);
    return "[" + text + "]";
  }
};

}  // namespace

std::int64_t Attrs::integer(const std::string& name) const {
  return get<std::int64_t>(*this, name);
}
double Attrs::real(const std::string& name) const { return get<double>(*this, name); }
const std::string& Attrs::text(const std::string& name) const {
  return get<std::string>(*this, name);
}
DType Attrs::dtype(const std::string& name) const { return get<DType>(*this, name); }
const Ints& Attrs::integers(const std::string& name) const { return get<Ints>(*this, name); }
const Reals& Attrs::reals(const std::string& name) const { return get<Reals>(*this, name); }
const Exprs& Attrs::exprs(const std::string& name) const { return get<Exprs>(*this, name); }

std::string attr_to_string(const Attr& attr) { return std::visit(Print{}, attr); }

bool same(const Attrs& a, const Attrs& b) {
  return std::ranges::equal(a, b, [](const auto& left, const auto& right) {
    return left.first == right.first && std::visit(Same{}, left.second, right.second);
  });
}

}  // namespace tw
