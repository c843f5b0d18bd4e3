// The GGUF container: keys with their values, and tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/language/weight_types.h"

namespace tw::language {

inline bool is_gguf(std::string_view bytes) { return bytes.starts_with("GGUF"); }

/// Errors are `InvalidModel` or `Unsupported`. They name the key or tensor, and a further part of a
/// split model, but leave it to the caller to name the file that it gave.
class Gguf {
 public:
  /// The model whose `file` has the name `path`. If that is one part of a split model, the others
  /// are mapped from beside it. Without a path there may be no others.
  explicit Gguf(const Array& file, const std::string& path = {});

  bool has(std::string_view key) const { return values_.contains(key); }

  // Each gives nothing for a key that is absent, and throws at a value of another kind. The texts
  // live as long as this object.
  std::optional<std::int64_t> integer(std::string_view key) const;  ///< A boolean is 0 or 1.
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string_view> text(std::string_view key) const;

  // The same for arrays. A single value counts as an array of one.
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string_view> texts(std::string_view key) const;

  const StoredTensors& tensors() const { return tensors_; }

 private:
  struct Elements {
    std::uint32_t type;
    std::uint64_t count;
    std::string_view bytes;
  };

  Gguf() = default;
  void read(const Array& file);
  void join_parts(const std::string& path);

  Array file_;
  std::map<std::string_view, Elements> values_;
  StoredTensors tensors_;
};

}  // namespace tw::language
