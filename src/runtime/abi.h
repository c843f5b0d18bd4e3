// The contract between a compiled library and the runtime. Libraries that users have stored depend
// on it, so fields are only ever appended.
#pragma once

#include <cstdint>

namespace tw::abi {

/// Stored in the metadata. A runtime opens every version up to its own, and a library carries the
/// lowest that can describe it. Version 2 adds state, the values of a GPU's faults, and sizes of
/// one name that may differ.
constexpr int format_version = 2;

/// The ELF section that holds `Metadata` as JSON, and the one that holds the weights.
constexpr const char* metadata_section = ".tilewright.metadata";
constexpr const char* weights_section = ".tilewright.weights";

/// The exported function of type `Entry`.
constexpr const char* entry_symbol = "tw_entry";

/// Every allocation on a GPU is aligned to this many bytes, the most that one access moves.
constexpr int device_alignment = 16;

/// Runs iterations [begin, end) of a parallel loop. No two tasks that run at once in one
/// `parallel_for` have the same `thread`, which is under `Context::threads`.
using Task = void (*)(void* closure, std::int64_t begin, std::int64_t end, std::int64_t thread);

/// The services of one run. Every field takes eight bytes.
struct Context {
  std::int64_t threads;

  /// Null at first. A kernel that meets a bad value, such as an index out of range, stores a
  /// message here and carries on harmlessly. It may give `fail` a fuller one, if it was the first
  /// to store. The entry function then calls `fail` with the names of the nodes.
  const char* fault;

  /// Returns when `task` has covered [0, count). `count` may be zero or negative, and only then
  /// may the call be nested. Like `reserve`, it does not return once the run is interrupted.
  void (*parallel_for)(Context*, Task task, void* closure, std::int64_t count);

  /// The memory of a numbered slot, aligned to 64 bytes and grown to at least `bytes`. The first
  /// `keep` bytes survive growth. Returns null if that is impossible, or if `bytes` is negative.
  void* (*reserve)(Context*, std::int64_t slot, std::int64_t bytes, std::int64_t keep);

  /// Where to write an output of the given shape, which overlaps no other output, and no input
  /// unless it is the one in `Metadata::output_starts`. Called once for each output. Returns null,
  /// having recorded why, if there is no such place. An empty output still gets an address.
  void* (*output)(Context*, std::int64_t index, const std::int64_t* shape);

  /// Records why the run fails, as an error of class `InvalidInput`. The message is `text` with
  /// each byte 0x01 replaced by the next of `values`, and 0x02 by the earlier reason or `fault`.
  void (*fail)(Context*, const char* text, const std::int64_t* values, std::int64_t count);

  /// Null unless profiling. Called before and after each kernel, which is an index into
  /// `Metadata::kernels`. A kernel inside a loop runs many times, and one in a branch maybe never.
  void (*begin_kernel)(Context*, std::int64_t kernel);
  void (*end_kernel)(Context*, std::int64_t kernel, std::int64_t flops, std::int64_t bytes);

  /// Has a plug-in run one of `Metadata::regions`, as `tw_plugin::run` does. Returns 0, or 1 after
  /// recording why it could not.
  std::int64_t (*run_region)(Context*, std::int64_t region, void* const* tensors,
                             const std::int64_t* sizes);

  // The rest serve a library with `Metadata::device`. Its inputs, outputs and slots are addresses
  // on the device. Each function returns 1, or 0 after recording why it could not.
  std::uint64_t device_weights;

  /// `values` are the blocks along x, y and z, then the tensors, then the scalars. Sets `fault`.
  std::int64_t (*launch)(Context*, const char* name, const std::int64_t* values);
  std::int64_t (*device_copy)(Context*, std::uint64_t to, std::uint64_t from, std::int64_t bytes);
  std::int64_t (*download)(Context*, void* to, std::uint64_t from, std::int64_t bytes);

  /// For random numbers. It differs from run to run.
  std::uint64_t seed;
};

/// Runs the model and returns 0, or returns 1 after recording why it could not. `inputs` are dense,
/// row-major and aligned to their element size. `symbols` follows `Metadata::symbols`. The tensors
/// of `Metadata::state` follow the inputs, and their next values follow the outputs.
using Entry = std::int32_t (*)(Context*, const void* const* inputs, const std::int64_t* symbols);

}  // namespace tw::abi
