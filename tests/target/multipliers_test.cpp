// Every row of the table of multipliers, on whatever machine runs the tests.
#include "target/multipliers.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "codegen/codegen.h"
#include "common/dice.h"
#include "driver/build.h"
#include "driver/build_library.h"
#include "driver/model.h"
#include "driver/network.h"
#include "ir/interpreter.h"
#include "ir/scalar.h"
#include "ir/words.h"
#include "tilewright/build.h"
#include "tilewright/te.h"

namespace tw::testing {
namespace {

/// Adds one step of `row` to the totals of `columns`, in the lanes that the row asks for.
Schedule one_step(const Multiplier& row, int columns) {
  const Tensor totals = te::placeholder({columns * row.m}, row.sum, "totals");
  const Tensor data = te::placeholder({row.m, row.k}, row.data, "data");
  const Tensor weights = te::placeholder({columns, row.k}, row.weights, "weights");
  const auto word = [&](const Tensor& matrix, const Expr& line) {
    Exprs parts;
    for (int k = 0; k < row.k; ++k) parts.push_back(matrix(line, k));
    return make_word(parts);
  };
  const auto sum = [&](const Indices& i) {
    return totals(i) + dot(row, word(data, i[0] % row.m), word(weights, i[0] / row.m));
  };
  const Tensor sums = te::compute(totals.shape(), sum, "sums");
  Schedule s({totals, data, weights}, {sums});
  s.vectorize(s.get_loops(sums)[0]);
  return s;
}

/// Whole numbers, so that floats add up exactly in any order. Integers are often at their limits.
Array random_array(Dice& dice, DType type, std::vector<std::int64_t> shape) {
  Array array(type, std::move(shape));
  const bool is_narrow = is_integer(type) && size_of(type) <= 2;
  const std::int64_t low = is_narrow ? as_integer(lowest(type)).value() : -100;
  const std::int64_t high = is_narrow ? as_integer(highest(type)).value() : 100;
  for (std::int64_t i = 0; i < array.size(); ++i) {
    const std::int64_t value = dice.percent(50) ? dice.between(low, high) : dice.pick({low, high});
    write_scalar(type, array.data(), i, {value, static_cast<double>(value)});
  }
  return array;
}

std::int64_t element(const Array& array, std::int64_t i) {
  const Scalar value = read_scalar(array.dtype(), array.data(), i);
  return value.integer + static_cast<std::int64_t>(value.real);
}

std::int32_t expected_sum(const Multiplier& row, const Feeds& feeds, int lane) {
  const auto product = [&](int k) {
    if (k == row.k) return std::int64_t{0};
    return element(feeds.at("data"), lane % row.m * row.k + k) *
           element(feeds.at("weights"), lane / row.m * row.k + k);
  };
  std::int64_t total = element(feeds.at("totals"), lane);
  for (int k = 0; k < row.k; k += 2) {
    const std::int64_t pair = product(k) + product(k + 1);
    total += row.saturates() ? std::clamp<std::int64_t>(pair, INT16_MIN, INT16_MAX) : pair;
  }
  return static_cast<std::int32_t>(total);
}

// The host runs the instructions that it has, and the rows' meanings stand in for all others.
TEST(Multipliers, ComputeTheSumsOfProducts) {
  Dice dice(1);
  for (const Multiplier& row : multipliers()) {
    if (row.by_warp) continue;  // The tests of GPUs have those.
    for (const int columns : {1, 3, 16}) {
      const Model model = build(one_step(row, columns));
      for (int trial = 0; trial < 20; ++trial) {
        Feeds feeds;
        feeds["totals"] = random_array(dice, row.sum, {std::int64_t{columns} * row.m});
        feeds["data"] = random_array(dice, row.data, {row.m, row.k});
        feeds["weights"] = random_array(dice, row.weights, {columns, row.k});
        const Array sums = model.run(feeds)[0];
        for (int lane = 0; lane < columns * row.m; ++lane)
          ASSERT_EQ(element(sums, lane), expected_sum(row, feeds, lane)) << row.name;
      }
    }
  }
}

TEST(Multipliers, HaveTheirMeaningInTheInterpreter) {
  const Expr data = variable("data", DType::Int32);
  const Expr weights = variable("weights", DType::Int32);
  const auto evaluate = [&](std::string_view name, std::int32_t x, std::int32_t y) {
    Interpreter interpreter;
    interpreter.bind(data, {x});
    interpreter.bind(weights, {y});
    return interpreter.evaluate(dot(multiplier_named(name), data, weights));
  };
  EXPECT_EQ(evaluate("sdot", 0x010203FF, 0x05060708).integer, 5 + 12 + 21 - 8);
  EXPECT_EQ(evaluate("vpdpbusd", 0x0000FFFF, 0x00007F7F).integer, 2 * 255 * 127);
  EXPECT_EQ(evaluate("pmaddubsw", 0x0000FFFF, 0x00007F7F).integer, INT16_MAX);
  // The words hold 1.5 and 2, and 4 and -1.
  EXPECT_EQ(evaluate("vdpbf16ps", 0x3FC04000, 0x4080BF80).real, 4);
}

TEST(Multipliers, AreSelectedWithJustTheFeaturesThatTheyName) {
  for (const Multiplier& row : multipliers()) {
    if (row.by_warp) continue;
    for (const Multiplier::Form& form : row.forms) {
      const bool is_arm = form.intrinsic.starts_with("llvm.aarch64") || form.features[0] == "neon";
      const std::string target =
          fmt::format("llvm -mtriple={}-linux-gnu -mattr={}", is_arm ? "aarch64" : "x86_64",
                      fmt::join(form.features, ","));
      const Compiled compiled = compile_kernel(one_step(row, form.n), resolve_target(target));
      EXPECT_THAT(compiled.source("asm"),
                  ::testing::ContainsRegex(fmt::format("\t(.vex.\t)?v?{}", row.name)))
          << target;
    }
  }
}

TEST(Multipliers, StandInForAWholeProductThatWasScheduledForAnotherMachine) {
  constexpr int rows = 19;
  constexpr int depth = 37;
  constexpr int columns = 70;
  Dice dice(1);
  // Each is just above a whole number of 8 bits, to which it has to be rounded.
  const auto random_matrix = [&](std::int64_t height, std::int64_t width) {
    const Array matrix = random_array(dice, DType::Float32, {height, width});
    for (float& value : std::span(matrix.data<float>(), matrix.size())) value *= 1.001F;
    return matrix;
  };
  const Array x = random_matrix(rows, depth);
  const Array w = random_matrix(depth, columns);
  Network network;
  network.output(
      "y", network.apply("matmul", {network.input("x", {rows, depth}), network.constant(w)})[0]);

  for (const std::string_view cpu :
       {"x86_64-linux-gnu -mcpu=cooperlake", "aarch64-linux-gnu -mcpu=neoverse-v1"}) {
    const Target target = resolve_target(fmt::format("llvm -mtriple={}", cpu), "bfloat16");
    Program program = plan_program(graph_of(network), target, Optimize::Speed);
    run_setup(program);
    const Model model =
        make_model(build_library(program, {{"x"}, {"y"}}, resolve_target("host")), 1);
    const Array y = model.run({{"x", x}})[0];
    for (int i = 0; i < rows * columns; ++i) {
      std::int64_t sum = 0;
      for (int k = 0; k < depth; ++k)
        sum += element(x, i / columns * depth + k) * element(w, k * columns + i % columns);
      ASSERT_EQ(y.data<float>()[i], sum) << cpu;
    }
  }
}

TEST(Machines, GiveRatesOnlyToMultipliersThatExist) {
  for (const std::string cpu :
       {"znver3", "znver4", "sapphirerapids", "apple-a15 -mtriple=aarch64-linux-gnu"}) {
    const Target target = resolve_target("llvm -mcpu=" + cpu);
    EXPECT_FALSE(target.machine.rates.empty()) << cpu;
    for (const auto& [name, rate] : target.machine.rates)
      EXPECT_NO_THROW(multiplier_named(name)) << cpu;
  }
}

TEST(Machines, TakeTheirVectorsFromTheFeaturesThatAreLeft) {
  const Target target = resolve_target("llvm -mcpu=znver4 -mattr=-avx512f");
  EXPECT_EQ(target.vector_bytes(), 32);
  EXPECT_EQ(target.vector_registers(), 16);
  EXPECT_EQ(target.private_cache(), 1 << 20);
}

}  // namespace
}  // namespace tw::testing
