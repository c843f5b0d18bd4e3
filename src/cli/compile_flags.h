#pragma once

#include <string>
#include <vector>

#include "driver/compile.h"
#include "runner/command_line.h"

namespace tw::cli {

/// Reads each NAME=SIZE that was given for `option`.
std::map<std::string, std::int64_t> parse_dims(std::span<const std::string> assignments,
                                               const std::string& option);

/// The options that apply wherever a model is compiled.
class CompileFlags {
 public:
  /// A command's `own` options, and then these, which store into this object.
  std::vector<runner::Option> options(std::vector<runner::Option> own = {});

  /// Whether the file is a library that is compiled already. No flag can apply to one, so this
  /// throws `UsageError` if any was given.
  bool is_library(const std::string& path) const;

  CompileOptions compile_options() const;
  Compiled compile(const std::string& path) const;

 private:
  std::string precision_;
  std::string optimize_;
  std::string weights_;
  std::string records_;
  std::string signature_;
  std::vector<std::string> targets_;
  std::vector<std::string> shapes_;
  std::vector<std::string> dims_;
  std::vector<std::string> constants_;
  std::vector<std::string> state_;
  std::vector<std::string> layouts_;
  std::vector<std::string> libs_;
  std::vector<std::string> offload_;
  std::vector<std::string> excluded_;
  bool caches_ = false, never_caches_ = false;
};

}  // namespace tw::cli
