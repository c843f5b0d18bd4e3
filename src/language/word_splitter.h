#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "import/text/vocabulary.h"
#include "language/unicode.h"

namespace tw::language {

/// The text with `replacement` for each `pattern`, which is plain text.
std::string replace_all(std::string_view text, std::string_view pattern,
                        std::string_view replacement);

/// Runs a tokenizer's normalizers, or its pre-tokenizers.
class WordSplitter {
 public:
  using Visit = std::function<void(std::string_view word)>;

  explicit WordSplitter(const std::vector<TextStep>& steps);

  /// Visits the words in order. None is empty. `is_first` says that the whole text starts here.
  void split(std::string_view text, bool is_first, const Visit& visit) const {
    run_from(0, text, is_first, visit);
  }

  /// The words, joined again.
  std::string rewrite(std::string_view text) const;

 private:
  void run_from(std::size_t step, std::string_view text, bool is_first, const Visit& visit) const;

  std::vector<TextStep> steps_;
  std::vector<std::optional<Regex>> patterns_;  ///< For the steps that split.
};

}  // namespace tw::language
