// Follows the lowered code of one warp, and counts what it asks of each kind of memory.
#include <gmock/gmock.h>

#include <numeric>

#include "codegen/codegen.h"
#include "driver/device_code.h"
#include "driver/network.h"
#include "ir/interpreter.h"

#include "tilewright/network.h"

namespace tw {
namespace {

constexpr int warp = 32;
constexpr std::int64_t sector_floats = 8;  // Global memory moves 32 bytes at a time.
constexpr std::int64_t banks = 32;

/// In floats, over all threads of the warp.
struct Traffic {
  std::int64_t global = 0, global_moved = 0, scalar_global = 0;
  std::int64_t shared_reads = 0, conflicts = 0;
  std::int64_t products = 0;
  std::int64_t shared_arrays = 0;
};

class WarpTracer {
 public:
  WarpTracer(const gpu::Launch& launch, std::int64_t block) : launch_(launch) {
    values_.bind(launch.block[0], {block});
    for (const int axis : {1, 2}) values_.bind(launch.block[axis], {0});
    traffic.shared_arrays = std::ssize(launch.shared);
    std::vector<std::int64_t> threads(warp);
    std::iota(threads.begin(), threads.end(), 0);
    trace(launch.function.body, threads);
  }

  Traffic traffic;

 private:
  using Threads = std::vector<std::int64_t>;

  std::int64_t value(const Expr& expr, std::int64_t thread) {
    values_.bind(launch_.thread, {thread});
    return values_.evaluate(expr).integer;
  }

  Threads where(const Expr& condition, Threads threads) {
    std::erase_if(threads, [&](std::int64_t thread) { return value(condition, thread) == 0; });
    return threads;
  }

  void trace(const Stmt& stmt, const Threads& threads, std::int64_t lanes = 1) {
    if (threads.empty()) return;
    if (stmt->kind == StmtKind::If) {
      trace(stmt->body[0], where(stmt->value, threads));
      trace(stmt->body[1], where(!stmt->value, threads));
    } else if (stmt->kind == StmtKind::For) {
      const std::int64_t extent = *as_integer(stmt->value);
      const bool vector = stmt->loop == LoopKind::Vectorized;
      for (std::int64_t i = 0; i < (vector ? 1 : extent); ++i) {
        values_.bind(stmt->variable, {i});
        trace(stmt->body[0], threads, vector ? extent : 1);
      }
    } else if (stmt->kind == StmtKind::Store) {
      count(stmt->tensor, stmt->indices[0], threads, lanes, false);
      visit(stmt->value, [&](const Expr& node) {
        if (node->kind == Kind::Load) count(node->tensor, node->args[0], threads, lanes, true);
        if (node->kind == Kind::Mul && is_float(node.dtype())) traffic.products += threads.size();
      });
    } else {
      for (const Stmt& child : stmt->body) trace(child, threads);
    }
  }

  void count(const Tensor& tensor, const Expr& index, const Threads& threads, std::int64_t lanes,
             bool reads) {
    const auto is_it = [&](const Tensor& other) { return same(tensor, other); };
    if (std::ranges::any_of(launch_.function.tensors, is_it)) {
      std::set<std::int64_t> sectors;
      for (const std::int64_t thread : threads)
        sectors.insert(value(index, thread) / sector_floats);
      traffic.global += lanes * std::ssize(threads);
      traffic.global_moved += sector_floats * std::ssize(sectors);
      if (lanes == 1) traffic.scalar_global += std::ssize(threads);
    } else if (reads && std::ranges::any_of(launch_.shared, is_it)) {
      traffic.shared_reads += lanes * std::ssize(threads);
      // The banks serve 32 floats at once, so a quarter of a warp that reads vectors of four.
      std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> served;
      for (const std::int64_t thread : threads) {
        const std::int64_t at = value(index, thread);
        const auto place = served.emplace(std::pair{thread * lanes / banks, at % banks}, at).first;
        if (place->second != at) ++traffic.conflicts;
      }
    }
  }

  const gpu::Launch& launch_;
  Interpreter values_;
};

/// For a block in the middle of a network's only launch.
Traffic trace(const Network& network) {
  const Target target = resolve_target("opencl");
  const Program program = plan_program(graph_of(network), target, Optimize::Speed);
  DeviceKernel kernel;
  kernel.lower(program.body.actions.at(0), "kernel", target, program);
  EXPECT_EQ(program.body.actions.size() * kernel.launches.size(), 1);
  const gpu::Launch& launch = kernel.launches.at(0);
  return WarpTracer(launch, *as_integer(launch.grid[0]) * 3 / 7).traffic;
}

/// The same for one node.
Traffic trace(std::string_view op, const Shape& data, const std::vector<std::int64_t>& weights,
              bool constant, const Attrs& attrs = {}) {
  Network network;
  const Network::Edge x = network.input("x", data, DType::Float32);
  const Array values(DType::Float32, weights);
  std::fill_n(values.data<float>(), values.size(), 1.0F);
  const Network::Edge w =
      constant ? network.constant(values) : network.input("w", to_shape(weights), DType::Float32);
  network.output("y", network.apply(op, {x, w}, attrs)[0]);
  return trace(network);
}

Attrs window(std::int64_t groups = 1) {
  return {{"data_layout", "NHWC"},
          {"pads_before", Exprs{1, 1}},
          {"pads_after", Exprs{1, 1}},
          {"groups", groups}};
}

void expect_coalesced_vectors(const Traffic& traffic) {
  EXPECT_GT(traffic.global, 0);
  EXPECT_EQ(traffic.global_moved, traffic.global);
  EXPECT_EQ(traffic.scalar_global, 0);
}

TEST(Locality, ALargeMatmulReusesEachLoadFromSharedMemoryAndRegisters) {
  const Traffic traffic = trace("matmul", {1024, 512}, {512, 1024}, false);
  expect_coalesced_vectors(traffic);
  EXPECT_EQ(traffic.shared_arrays, 2);
  // A plain loop makes two global loads for each product.
  EXPECT_GE(traffic.products, 50 * traffic.global);
  EXPECT_EQ(traffic.products, 4 * traffic.shared_reads);
  EXPECT_EQ(traffic.conflicts, 0);
}

TEST(Locality, AConvolutionReusesEachLoadFromSharedMemoryAndRegisters) {
  const Traffic traffic = trace("conv2d", {1, 56, 56, 64}, {64, 64, 3, 3}, true, window());
  expect_coalesced_vectors(traffic);
  EXPECT_EQ(traffic.shared_arrays, 2);
  EXPECT_GE(traffic.products, 20 * traffic.global);
  EXPECT_GE(traffic.products, 2 * traffic.shared_reads);
  EXPECT_EQ(traffic.conflicts, 0);
}

TEST(Locality, AMatmulWithOddSizesStillReadsNeighbouringMemory) {
  const Traffic traffic = trace("matmul", {301, 255}, {255, 511}, false);
  EXPECT_LE(traffic.global_moved, 1.5 * traffic.global);
  EXPECT_GE(traffic.products, 10 * traffic.global);
}

TEST(Locality, OneRowReadsEachWeightOnceAndInWholeSectors) {
  const Traffic traffic = trace("matmul", {1, 2048}, {2048, 1024}, true);
  // A thread multiplies each weight once, and each element of the row by four of them. Its
  // neighbours read the same elements, and only the results are stored one by one.
  const std::int64_t weights = warp * 2048 * 16 / 256;
  EXPECT_EQ(traffic.global - traffic.scalar_global, weights + weights / 4);
  EXPECT_EQ(traffic.scalar_global, 16);
  EXPECT_LE(traffic.global_moved, weights + weights / 8 + 16);
  EXPECT_EQ(traffic.conflicts, 0);
}

TEST(Locality, AttentionKeepsItsScoresOutOfGlobalMemoryAndSkipsThoseThatAreMasked) {
  const auto attend = [](int causal) {
    Network network;
    std::vector<Network::Edge> operands;
    for (const char* name : {"q", "k", "v"})
      operands.push_back(network.input(name, {2, 256, 64}, DType::Float32));
    network.output("y", network.apply("dot_product_attention", operands, {{"causal", causal}})[0]);
    return trace(network);
  };
  const Traffic whole = attend(0);
  expect_coalesced_vectors(whole);
  EXPECT_GE(whole.products, 20 * whole.global);
  EXPECT_EQ(whole.conflicts, 0);
  // The block has the queries 96 to 127, which see half of the keys.
  EXPECT_LT(attend(1).products, 0.51 * whole.products);
}

TEST(Locality, ADepthwiseConvolutionSharesItsWindowsInRegisters) {
  const Traffic traffic = trace("conv2d", {1, 56, 56, 128}, {128, 1, 3, 3}, true, window(128));
  expect_coalesced_vectors(traffic);
  EXPECT_LT(traffic.global, traffic.products);
}

}  // namespace
}  // namespace tw
