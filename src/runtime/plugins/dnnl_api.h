// oneDNN's C functions, behind one face for its versions 2 and 3. All data is float32.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/plugins/built_in.h"
#include "runtime/plugins/description.h"

namespace tw::runtime::dnnl {

/// Any object of the library. Each function here throws `Error` if the library fails.
using Handle = std::shared_ptr<void>;

/// Loads the library, and gives its version and file. Throws `Unsupported` if it cannot.
std::string load();

/// The OpenMP runtime that the library uses. Each is null if it uses none.
struct OpenMp {
  int (*get_threads)();
  void (*set_threads)(int);
  int (*thread_number)();
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
};
const OpenMp& open_mp();

// Formats, which the library calls memory descriptors.
Handle strided_format(const Numbers& shape, const Numbers& strides);
Handle any_format(const Numbers& shape);  ///< For a primitive to choose.
bool same_format(const Handle& a, const Handle& b);
std::int64_t bytes_of(const Handle& format);

struct Activation {
  std::string op;  ///< Its name in the graph.
  float low = 0, high = 0;
};
bool has_activation(const std::string& op);
bool has_binary(const std::string& op);

/// What a primitive does to its result, in this order.
struct Epilogue {
  bool adds_destination = false;
  std::optional<Activation> activation;
};

/// Each list has an entry for each spatial axis.
struct Windows {
  Numbers strides, before, after;
};

// Descriptions of primitives. Each is null if the library has no such implementation. The bias may
// be null too.
Handle convolution(const Handle& source, const Handle& weights, const Handle& bias,
                   const Handle& result, const Windows& windows, Numbers dilations,
                   const Epilogue& epilogue);
Handle matmul(const Handle& source, const Handle& weights, const Handle& bias, const Handle& result,
              const Epilogue& epilogue);
Handle binary(const std::string& op, const Handle& left, const Handle& right,
              const Epilogue& epilogue);
Handle eltwise(const Activation& activation, const Handle& format);
Handle softmax(const Handle& format, int axis);
Handle reorder(const Handle& source, const Handle& result);

enum class Pooling : std::uint16_t { Max = 0x1ff, PaddedAverage = 0x2ff, Average = 0x3ff };
Handle pooling(Pooling kind, const Handle& source, const Handle& result, const Numbers& window,
               const Windows& windows);

Handle weights_format(const Handle& description);
Handle scratchpad_format(const Handle& description);

enum class Operand : std::uint8_t {
  Source = 1,
  Second = 2,
  Result = 17,
  Weights = 33,
  Bias = 41,
  Scratchpad = 80,
};

/// As `dnnl_exec_arg_t`.
struct Argument {
  int operand;
  void* memory;
};

Handle make_primitive(const Handle& description);
Handle make_memory(const Handle& format);
Handle make_stream();
void point_at(const Handle& memory, void* data);
void execute(const Handle& primitive, const Handle& stream, std::span<const Argument> arguments);

}  // namespace tw::runtime::dnnl
