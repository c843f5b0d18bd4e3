#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/signature.h"

namespace tw {

/// Work that a plug-in carries out when the model runs.
struct RegionInfo {
  std::string plugin;       ///< Its name.
  std::string path;         ///< Where it was at compile time; empty for one that is built in.
  std::string description;  ///< JSON, as docs/offload.md defines it.
  std::string function;     ///< If not empty, the library itself exports this to run the region.
};

/// One function of a GPU's code.
struct LaunchInfo {
  std::string name;
  std::int64_t threads = 1;  ///< In a block.
  std::int64_t shared_bytes = 0;
  std::int64_t tensors = 0, scalars = 0;

  /// If there are any, a further tensor of three `Int64` receives the number of one, from 1, and
  /// the values for the bytes 0x01 in it.
  std::vector<std::string> faults;
};

/// The code of a library that runs on a GPU.
struct DeviceCode {
  std::string kind;  ///< "opencl" or "cuda"; empty for a CPU.

  /// The weights section ends in these: OpenCL C and where each weight starts, or a cubin and PTX.
  std::vector<std::int64_t> image_bytes;
  bool uses_doubles = false;
  std::vector<LaunchInfo> launches;
};

/// A tensor that one run leaves for the next.
struct StateInfo : TensorInfo {
  std::vector<Dim> start;  ///< Its shape in the first run. Each name is a size of some input.
  std::string initial;     ///< Bytes that are repeated to fill it then. None stand for zeros.

  /// If not negative, a run only adds to the end of this axis, which is the outermost in memory. It
  /// expects the place of the next value to begin with the current one.
  std::int64_t appended_axis = -1;
};

// The values of `Metadata::output_starts` that name no input.
constexpr std::int64_t overwritten_output = -1;
constexpr std::int64_t partial_output = -2;  ///< A run may leave some elements as they were.

/// What a compiled library says about itself. It is read without running any of the library's code.
struct Metadata {
  std::string target;                 ///< The full target string.
  std::vector<std::string> features;  ///< The CPU features that the code needs, in LLVM's names.

  /// Every name in the shapes of `inputs` and `state`. One that is listed twice stands for sizes
  /// that may differ; the entry function gets each of its uses, in order, after the listed values.
  std::vector<std::string> symbols;

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;  ///< A size may be a formula here, which is only for display.
  std::vector<KernelInfo> kernels;
  std::vector<RegionInfo> regions;
  DeviceCode device;

  /// To the entry function these are further inputs, and further outputs, in this order.
  std::vector<StateInfo> state;

  std::vector<std::string> targets;  ///< All that the library has code for, from the best.
  std::string entry;                 ///< If not empty, it stands in for `abi::entry_symbol`.

  /// For each output, the input that it updates, and whose very memory it may be given. Empty if
  /// the library does not say.
  std::vector<std::int64_t> output_starts;
};

/// JSON with the lowest format version that fits. The `better` ones describe the same model for
/// further targets, from the best. A runtime that knows none of them runs the first argument's
/// code.
std::string serialize(const Metadata& metadata, std::span<const Metadata> better = {});

/// Describes the library as the best of its targets that this CPU can run, or else as the least.
/// Throws `InvalidModel` if the text is malformed, and `Unsupported` if its version is too new.
Metadata parse_metadata(std::string_view text);

}  // namespace tw
