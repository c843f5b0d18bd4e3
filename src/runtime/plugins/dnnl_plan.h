#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "runtime/plugins/dnnl_nodes.h"
#include "tilewright/array.h"

namespace tw::runtime::dnnl {

/// A region's constants in the formats that primitives ask for. All its plans share them.
class WeightCache {
 public:
  void* reordered(const Use& weights, void* data, const Handle& format);

 private:
  struct Entry {
    Handle from, to;
    Array data;
  };

  std::mutex mutex_;
  std::multimap<std::int64_t, Entry> entries_;  ///< By tensor.
};

/// The primitives of a region for one set of sizes, and the places of its tensors. It serves one
/// run at a time, and holds no memory for it.
class Plan {
 public:
  Plan(const Region& region, void* const* tensors, WeightCache& cache);

  void run(void* const* tensors, const tw_services& services);

 private:
  /// Tensors share one through reshapes, and through sums in place.
  struct Buffer {
    std::int64_t bytes = 0;
    int given = -1;           ///< Its position among the caller's tensors, if it is one.
    void* fixed = nullptr;    ///< Reordered weights.
    std::int64_t offset = 0;  ///< In the scratch memory, for any other.
  };

  /// Copies `from` into `to` if it is set, and runs the primitive. With neither, fills `to`.
  struct Step {
    int to = 0;
    std::optional<int> from;
    float fill = 0;
    Handle primitive;
    std::vector<std::pair<Handle, int>> memories;  ///< With their buffers.
    std::vector<Argument> arguments;
  };

  int add_buffer(Buffer buffer);
  static void add_argument(Step& step, Operand operand, const Handle& format, int buffer);
  void place_buffers();

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::int64_t scratch_bytes_ = 0;
  Handle stream_ = make_stream();
};

}  // namespace tw::runtime::dnnl
