#include "cli/c_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "runtime/dlpack.h"
#include "support/dtype.h"
#include "support/text.h"

namespace tw::cli {
namespace {

constexpr std::size_t max_identifier_length = 48;

/// Lower-case letters and digits, with single underscores in place of all else.
std::string identifier(std::string_view text) {
  std::string result;
  for (const unsigned char letter : text.substr(0, max_identifier_length)) {
    if (letter < 128 && std::isalnum(letter) != 0) {
      result += static_cast<char>(std::tolower(letter));
    } else if (!result.empty() && result.back() != '_') {
      result += '_';
    }
  }
  return result.substr(0, result.find_last_not_of('_') + 1);
}

std::string upper(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

/// ASCII that can neither end a comment nor form a trigraph.
std::string comment_text(std::string_view text) {
  std::string result;
  for (const unsigned char letter : text) {
    const bool safe = letter >= ' ' && letter < 127 && letter != '*' && letter != '?';
    result += safe ? std::string(1, static_cast<char>(letter)) : fmt::format("\\x{:02x}", letter);
  }
  return result;
}

std::string c_type(DType type) {
  if (type == DType::Float32) return "float";
  if (type == DType::Float64) return "double";
  return fmt::format("{}int{}_t", is_signed(type) ? "" : "u", 8 * size_of(type));
}

std::string dlpack_type(DType type) {
  const DLDataType dlpack = runtime::to_dlpack(type);
  const char* code = type == DType::Bool       ? "TW_DL_BOOL"
                     : type == DType::BFloat16 ? "kDLBfloat"
                     : is_float(type)          ? "kDLFloat"
                     : is_signed(type)         ? "kDLInt"
                                               : "kDLUInt";
  return fmt::format("{{{}, {}, 1}}", code, dlpack.bits);
}

class HeaderWriter {
 public:
  HeaderWriter(const Metadata& metadata, std::string_view name)
      : metadata_(metadata), prefix_(identifier(name)) {
    const bool reserved = prefix_ == "tw" || prefix_.starts_with("tw_");
    if (prefix_.empty() || std::isdigit(prefix_[0]) != 0 || reserved)
      prefix_ = identifier("model_" + prefix_);
  }

  std::string write() {
    for (const std::string& symbol : metadata_.symbols) {
      const auto has_it = [&](const TensorInfo& input) {
        return std::ranges::count(input.shape, Dim(symbol)) > 0;
      };
      if (std::ranges::none_of(metadata_.inputs, has_it)) continue;  // Only the state has it.
      if (sizes_.contains(symbol)) continue;
      parameters_.push_back("int64_t " + (sizes_[symbol] = claim("size", symbol)));
    }
    const bool sized = std::ranges::all_of(
        metadata_.outputs, [&](const TensorInfo& output) { return is_sized(output); });
    const std::string inputs = declare(metadata_.inputs, "input", true);
    const std::string outputs = declare(metadata_.outputs, "output", sized);
    return fmt::format(
        R"(/* Written by `tilewright compile`, for {target}. */
#ifndef {macro}_TILEWRIGHT_H
#define {macro}_TILEWRIGHT_H

#include <tilewright/runtime.h>
{constants}
/* Runs a session of this model on dense, row-major tensors.{note}{state} */
static inline tw_status {prefix}_run(
    {parameters}) {{
{body}  return tw_session_run(session, {inputs}, {outputs});
}}

#endif
)",
        fmt::arg("target", comment_text(metadata_.target)), fmt::arg("macro", upper(prefix_)),
        fmt::arg("constants", constants_), fmt::arg("prefix", prefix_),
        fmt::arg(
            "note",
            sized
                ? ""
                : "\n * The run decides the outputs' sizes, so read them with tw_session_output."),
        fmt::arg(
            "state",
            metadata_.state.empty()
                ? ""
                : "\n * The session keeps state from one run to the next, until tw_session_reset."),
        fmt::arg("parameters", join(parameters_, ",\n    ")), fmt::arg("body", body_),
        fmt::arg("inputs", inputs), fmt::arg("outputs", outputs));
  }

 private:
  /// A new identifier, whose forms with each suffix are new too.
  std::string claim(const std::string& role, std::string_view name) {
    const std::string stem = role + "_" + identifier(name);
    for (int number = stem.ends_with('_') || stem == "size_t" ? 0 : -1;; ++number) {
      const std::string candidate =
          number < 0 ? stem : fmt::format("{}{}{}", stem, stem.ends_with('_') ? "" : "_", number);
      const std::array forms{candidate, candidate + "_shape", candidate + "_size"};
      if (std::ranges::any_of(forms,
                              [&](const std::string& form) { return taken_.contains(form); }))
        continue;
      taken_.insert(forms.begin(), forms.end());
      return candidate;
    }
  }

  bool is_sized(const TensorInfo& tensor) const {
    return std::ranges::all_of(tensor.shape, [&](const Dim& dim) {
      return std::holds_alternative<std::int64_t>(dim) ||
             sizes_.contains(std::get<std::string>(dim));
    });
  }

  void declare_constants(const TensorInfo& tensor, const std::string& name, std::size_t index) {
    const std::string macro = upper(prefix_ + "_" + name);
    constants_ +=
        fmt::format("\n/* \"{}\": {} {} */\n#define {} {}\n", comment_text(tensor.name),
                    dtype_name(tensor.dtype), comment_text(shape_text(tensor.shape)), macro, index);
    std::int64_t elements = 1;
    for (const Dim& dim : tensor.shape) {
      const auto* size = std::get_if<std::int64_t>(&dim);
      if (size == nullptr || __builtin_mul_overflow(elements, *size, &elements)) return;
    }
    constants_ += fmt::format("#define {}_SIZE {}\n", macro, elements);
  }

  /// Adds the tensor as a parameter, and returns the initializer of its `DLTensor`.
  std::string pass(const TensorInfo& tensor, const std::string& name, bool read_only) {
    parameters_.push_back(
        fmt::format("{}{}* {}", read_only ? "const " : "", c_type(tensor.dtype), name));
    std::vector<std::string> shape;
    for (const Dim& dim : tensor.shape) {
      const auto* symbol = std::get_if<std::string>(&dim);
      shape.push_back(symbol ? sizes_.at(*symbol) : std::to_string(std::get<std::int64_t>(dim)));
    }
    if (!shape.empty()) body_ += fmt::format("  int64_t {}_shape[] = {{{}}};\n", name, join(shape));
    return fmt::format("      {{(void*){}, {{kDLCPU, 0}}, {}, {}, {}, NULL, 0}},\n", name,
                       shape.size(), dlpack_type(tensor.dtype),
                       shape.empty() ? "NULL" : name + "_shape");
  }

  /// Returns the two arguments of `tw_session_run` that stand for the tensors.
  std::string declare(const std::vector<TensorInfo>& tensors, const std::string& role,
                      bool passed) {
    std::string initializers;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const std::string name = claim(role, tensors[i].name);
      declare_constants(tensors[i], name, i);
      if (passed) initializers += pass(tensors[i], name, role == "input");
    }
    if (initializers.empty()) return "NULL, 0";
    body_ += fmt::format("  const DLTensor {}s[] = {{\n{}  }};\n", role, initializers);
    return fmt::format("{}s, {}", role, tensors.size());
  }

  const Metadata& metadata_;
  std::string prefix_;
  std::set<std::string> taken_;
  std::map<std::string, std::string> sizes_;  ///< The parameter for each symbol.
  std::vector<std::string> parameters_{"tw_session* session"};
  std::string constants_;
  std::string body_;
};

}  // namespace

std::string c_header(const Metadata& metadata, std::string_view name) {
  return HeaderWriter(metadata, name).write();
}

}  // namespace tw::cli
