#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// Gathers the operators of a model that are not supported, so that one error names them all.
class MissingOperators {
 public:
  /// `advice` says what to do about this operator, if anything can be done.
  void add(const std::string& type, std::string_view node, std::string_view advice = {});

  /// Throws `Unsupported` if there are any.
  void report() const;

 private:
  struct Uses {
    std::vector<std::string> first_nodes;
    std::size_t count = 0;
    std::string advice;
  };

  std::map<std::string, Uses> by_type_;
};

}  // namespace tw
