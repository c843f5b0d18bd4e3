// Matrix products through CBLAS. Each call runs on one thread, and the model's threads divide the
// product between them, so the library's own threads stay asleep.
#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/plugins/built_in.h"
#include "runtime/plugins/description.h"
#include "tilewright/error.h"

namespace tw::runtime {
namespace {

constexpr int row_major = 101, as_is = 111, transposed = 112;

/// Pieces start at multiples of this, which is whole tiles for any kernel.
constexpr std::int64_t piece_step = 16;

/// A product with fewer multiplications stays on one thread.
constexpr std::int64_t min_shared_work = 1 << 17;

struct Blas {
  VendorLibrary library{"CBLAS", "TILEWRIGHT_CBLAS",
                        std::array{"libopenblas.so.0", "libcblas.so.3"},
                        "install Debian's libopenblas0 or conda-forge's libopenblas"};

  using Gemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int,
                    float, float*, int);
  using Gemv = void(int, int, int, int, float, const float*, int, const float*, int, float, float*,
                    int);
  Gemm* gemm = library.get<Gemm>("cblas_sgemm");
  Gemv* gemv = library.get<Gemv>("cblas_sgemv");
  int (*get_threads)() = library.find<int()>("openblas_get_num_threads");
  void (*set_threads)(int) = library.find<void(int)>("openblas_set_num_threads");
  int (*get_team)() = library.find<int()>("omp_get_max_threads");
  void (*set_team)(int) = library.find<void(int)>("omp_set_num_threads");
};

const Blas& blas() {
  static const Blas* const loaded = new Blas;
  return *loaded;
}

/// OpenBLAS has one thread count for the whole process, so products that overlap share one limit,
/// and the last to end puts the count back.
std::shared_ptr<const void> hold_to_one_thread() {
  static std::mutex mutex;
  static std::optional<ThreadLimit> limit;
  static int holders = 0;
  const std::scoped_lock lock(mutex);
  if (holders++ == 0) limit.emplace(blas().get_threads, blas().set_threads, 1);
  return {nullptr, [](const void*) {
            const std::scoped_lock last(mutex);
            if (--holders == 0) limit.reset();
          }};
}

struct Product {
  const float *left, *right;
  float* result;
  Numbers batches, left_batches, right_batches;
  std::int64_t rows, columns, depth;
  std::int64_t pieces = 1;  ///< Of each matrix, along its longer side.

  /// The matrix of an operand, whose batch axes may be broadcast.
  std::int64_t matrix(std::int64_t batch, const Numbers& shape) const {
    std::int64_t index = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = batches.size(); axis-- > 0; batch /= batches[axis]) {
      if (shape[axis] != 1) index += batch % batches[axis] * stride;
      stride *= shape[axis];
    }
    return index;
  }

  void multiply(std::int64_t batch, std::int64_t piece) const {
    const bool by_rows = rows > columns;
    const std::int64_t side = by_rows ? rows : columns;
    const auto start = [&](std::int64_t i) {
      return i == pieces ? side : side * i / pieces / piece_step * piece_step;
    };
    const std::int64_t first = start(piece);
    const auto count = static_cast<int>(start(piece + 1) - first);
    if (count == 0) return;
    const float* a = left + (matrix(batch, left_batches) * rows + (by_rows ? first : 0)) * depth;
    const float* b = right + matrix(batch, right_batches) * depth * columns + (by_rows ? 0 : first);
    float* c = result + batch * rows * columns + (by_rows ? first * columns : first);
    if (rows == 1) {
      std::fill_n(c, count, 0.0F);  // Some versions would keep a NaN that was there before.
      return blas().gemv(row_major, transposed, depth, count, 1, b, columns, a, 1, 1, c, 1);
    }
    blas().gemm(row_major, as_is, as_is, by_rows ? count : rows, by_rows ? columns : count, depth,
                1, a, depth, b, columns, 0, c, columns);
  }
};

void multiply_pieces(void* closure, std::int64_t begin, std::int64_t end, std::int64_t) {
  const auto& product = *static_cast<const Product*>(closure);
  const ThreadLimit team(blas().get_team, blas().set_team, 1);  // OpenMP has one for each thread.
  for (std::int64_t i = begin; i < end; ++i)
    product.multiply(i / product.pieces, i % product.pieces);
}

void multiply(Product product, const tw_services& services) {
  const std::int64_t batches = volume(product.batches);
  const std::int64_t elements = batches * product.rows * product.columns;
  if (elements == 0 || product.depth == 0) {
    std::fill_n(product.result, elements, 0.0F);
    return;
  }
  if (std::max({product.rows, product.columns, product.depth}) > INT_MAX)
    throw Unsupported("a matrix has a side of 2^31 or more");
  const auto limit = hold_to_one_thread();
  if (elements < min_shared_work / product.depth) return multiply_pieces(&product, 0, batches, 0);
  product.pieces = (services.threads + batches - 1) / batches;
  services.parallel_for(&services, multiply_pieces, &product, batches * product.pieces);
}

void run_region(const Region& region, void* const* tensors, const tw_services& services) {
  std::vector<float*> data(region.tensors.size());
  for (const Numbers* list : {&region.inputs, &region.outputs}) {
    for (const std::int64_t tensor : *list) data[tensor] = static_cast<float*>(*tensors++);
  }
  std::int64_t inner = 0;
  for (std::size_t i = 0; i < data.size(); ++i)
    inner += data[i] == nullptr ? volume(region.tensors[i].shape) : 0;
  auto* scratch = static_cast<float*>(services.scratch(&services, inner * std::int64_t{4}));
  if (scratch == nullptr) throw Error("out of memory");
  for (const RegionNode& node : region.nodes) {
    const Numbers& a = region.input(node, 0).shape;
    const Numbers& b = region.input(node, 1).shape;
    const Numbers& c = region.result(node).shape;
    float*& result = data[node.outputs[0]];
    if (result == nullptr) result = std::exchange(scratch, scratch + volume(c));
    // One matrix of weights makes all the other axes rows.
    const std::size_t rank = volume(std::span(b).first(b.size() - 2)) == 1 ? 0 : c.size() - 2;
    const auto batches = [&](const Numbers& shape) {
      return Numbers(shape.begin(), shape.begin() + rank);
    };
    multiply(
        {data[node.inputs[0]], data[node.inputs[1]], result, batches(c), batches(a), batches(b),
         volume(std::span(c).subspan(rank, c.size() - rank - 1)), c.back(), a.back()},
        services);
  }
}

void check_region(const Region& region) {
  for (const RegionNode& node : region.nodes) {
    if (node.op != "matmul") throw Unsupported("it has no " + node.op);
    if (region.result(node).dtype != "float32") throw Unsupported("it takes only float32");
  }
}

}  // namespace

const tw_plugin& cblas_plugin() {
  static constexpr tw_plugin plugin{
      .version = TW_PLUGIN_VERSION,
      .name = "cblas",
      .prepare = [] { return guarded(blas); },
      .refuse = [](const char* json) { return guarded([&] { check_region(Region(json)); }); },
      .create = [](const char* json,
                   void** state) { return guarded([&] { *state = new Region(json); }); },
      .run =
          [](void* state, void* const* tensors, const std::int64_t* sizes,
             const tw_services* services) {
            const auto& region = *static_cast<const Region*>(state);
            return guarded([&] { run_region(region.with_sizes(sizes), tensors, *services); });
          },
      .destroy = [](void* state) { delete static_cast<Region*>(state); }};
  return plugin;
}

std::string cblas_status() {
  const auto configuration = blas().library.find<const char*()>("openblas_get_config");
  const std::string text = configuration != nullptr ? configuration() : "CBLAS";
  return text.substr(0, text.find(' ', text.find(' ') + 1)) + " in " +
         file_of(reinterpret_cast<void*>(blas().gemm));
}

}  // namespace tw::runtime
