#include "cli/compile_flags.h"

#include <charconv>
#include <map>
#include <optional>

#include "driver/model.h"
#include "graph/encoding.h"
#include "passes/layouts.h"
#include "runner/commands.h"
#include "runtime/library_header.h"
#include "support/split.h"
#include "support/strided.h"
#include "support/text.h"

namespace tw::cli {
namespace {

using runner::UsageError;
using Sizes = std::vector<std::int64_t>;

/// Reads numbers with commas between them. A scalar's shape has none.
std::optional<Sizes> parse_sizes(std::string_view text) {
  const auto skip_spaces = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  };
  Sizes sizes;
  for (skip_spaces(); !text.empty(); skip_spaces()) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), sizes.emplace_back());
    if (error != std::errc() || sizes.back() < 0) return std::nullopt;
    text.remove_prefix(end - text.begin());
    skip_spaces();
    if (!text.empty() && !text.starts_with(',')) return std::nullopt;
    text.remove_prefix(text.empty() ? 0 : 1);
  }
  return sizes;
}

/// Reads each NAME=SIZES. `single` asks for exactly one size.
std::map<std::string, Sizes> named_sizes(std::span<const std::string> assignments,
                                         const std::string& option, bool single) {
  std::map<std::string, Sizes> result;
  for (const std::string& assignment : assignments) {
    const std::size_t separator = assignment.rfind('=');
    const std::optional<Sizes> sizes = parse_sizes(assignment.substr(separator + 1));
    if (separator == std::string::npos || !sizes || (single && sizes->size() != 1)) {
      throw UsageError(option + " takes a name and " +
                       (single ? "a size, such as batch=1" : "sizes, such as x=1,3,224,224") +
                       ", not " + quote(assignment));
    }
    const std::string name = assignment.substr(0, separator);
    if (!result.emplace(name, *sizes).second)
      throw UsageError(option + " is given twice for " + quote(name));
  }
  return result;
}

std::map<std::string, std::string> state_pairs(std::span<const std::string> assignments) {
  std::map<std::string, std::string> pairs;
  for (const std::string& assignment : assignments) {
    const std::size_t separator = assignment.find('=');
    if (separator == std::string::npos) {
      throw UsageError("--state takes an input and an output, such as h_in=h_out, not " +
                       quote(assignment));
    }
    const std::string input = assignment.substr(0, separator);
    if (!pairs.emplace(input, assignment.substr(separator + 1)).second)
      throw UsageError("--state is given twice for " + quote(input));
  }
  return pairs;
}

std::vector<std::string> libraries(std::span<const std::string> lists, const std::string& option) {
  std::vector<std::string> names = split(join(lists, ","), ',');
  if (names.empty() && !lists.empty()) throw UsageError(option + " takes a library, such as dnnl");
  return names;
}

LayoutRequests layout_requests(std::span<const std::string> assignments) {
  LayoutRequests requests;
  for (const std::string& assignment : assignments) {
    const std::size_t separator = assignment.find('=');
    if (separator == std::string::npos) {
      throw UsageError("--layout takes an operator and layouts, such as conv2d=NHWC,default, not " +
                       quote(assignment));
    }
    const std::string name = assignment.substr(0, separator);
    if (!requests.emplace(name, split(assignment.substr(separator + 1), ',')).second)
      throw UsageError("--layout is given twice for " + quote(name));
  }
  try {
    check_layout_requests(requests);
  } catch (const InvalidInput& error) {
    throw UsageError(std::string("--layout: ") + error.what());
  }
  return requests;
}

}  // namespace

std::map<std::string, std::int64_t> parse_dims(std::span<const std::string> assignments,
                                               const std::string& option) {
  std::map<std::string, std::int64_t> dims;
  for (const auto& [name, sizes] : named_sizes(assignments, option, true)) dims[name] = sizes[0];
  return dims;
}

std::vector<runner::Option> CompileFlags::options(std::vector<runner::Option> own) {
  const std::vector<runner::Option> shared{
      {"--target", "TARGET",
       R"(Such as x86-64 or "llvm -mcpu=znver3"; may be repeated; default: host)", &targets_},
      {"--precision",
       "tf32|float16|bfloat16",
       "Let products round operands where that is faster",
       &precision_,
       {"tf32", "float16", "bfloat16"}},
      {"--shape", "NAME=1,3,224,224", "Pin an input's shape; may be repeated", &shapes_},
      {"--dim", "NAME=SIZE", "Pin a named size; may be repeated", &dims_},
      {"--constant", "NAME=FILE.npy", "Fix an input or replace an initializer; may be repeated",
       &constants_},
      {"--signature", "NAME", "Compile that signature of a TFLite file", &signature_},
      {"--state", "INPUT=OUTPUT", "Feed an output to the next run's input; may be repeated",
       &state_},
      {"--layout", "conv2d=NHWC,default", "Set an operator's layouts; may be repeated", &layouts_},
      {"--libs", "dnnl,cblas", "Let libraries compute products and convolutions", &libs_},
      {"--offload", "dnnl", "Hand whole regions to a library or a plug-in", &offload_},
      {"--offload-exclude", "NODE", "Keep a node from all libraries; may be repeated", &excluded_},
      {"--records", "FILE.jsonl", "The file that `tune` appends to", &records_},
      {"--optimize", "speed|size|none", "Default: speed", &optimize_, {"speed", "size", "none"}},
      {"--weights", "float16|int8|int4", "Store the weights of products narrower", &weights_,
       requestable_encodings()},
      {"--cache", "", "Keep the library for the next time; default for language models", &caches_},
      {"--no-cache", "", "Neither use the cache nor add to it", &never_caches_},
  };
  own.insert(own.end(), shared.begin(), shared.end());
  return own;
}

bool CompileFlags::is_library(const std::string& path) const {
  if (!runtime::is_library_file(path)) return false;
  if (targets_.empty() && optimize_.empty() && shapes_.empty() && dims_.empty() && state_.empty() &&
      constants_.empty() && signature_.empty() && layouts_.empty() && libs_.empty() &&
      offload_.empty() && excluded_.empty() && records_.empty() && precision_.empty() &&
      weights_.empty())
    return true;
  throw UsageError(path + " is compiled already, so options for the compiler cannot apply to it");
}

CompileOptions CompileFlags::compile_options() const {
  CompileOptions options;
  if (!targets_.empty()) options.target = join(targets_, "; ");
  options.precision = precision_;
  if (!optimize_.empty()) options.optimize = parse_optimize(optimize_);
  options.layouts = layout_requests(layouts_);
  options.libs = libraries(libs_, "--libs");
  options.offload = libraries(offload_, "--offload");
  options.offload_exclude = excluded_;
  options.records = records_;
  options.weights = weights_;
  if (caches_ && never_caches_) throw UsageError("give only one of --cache and --no-cache");
  if (caches_ || never_caches_) options.cache = caches_;
  options.shapes = named_sizes(shapes_, "--shape", false);
  options.dims = parse_dims(dims_, "--dim");
  options.signature = signature_;
  options.state = state_pairs(state_);
  const Reading reading;
  options.constants = reading.files().while_unchanged([&] {
    runner::NamedArrays constants = runner::read_named_files(constants_, "--constant");
    for (auto& [name, array] : constants) array = clone(array);  // They need not be aligned.
    return constants;
  });
  return options;
}

Compiled CompileFlags::compile(const std::string& path) const {
  return compile_file(path, compile_options());
}

}  // namespace tw::cli
