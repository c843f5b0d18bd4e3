#include "codegen/gpu/instructions.h"

#include <fmt/format.h>

#include <vector>

#include "codegen/gpu/operations.h"
#include "lower/gpu/instructions.h"
#include "target/multipliers.h"

namespace tw::gpu {
namespace {

struct Instruction {
  std::string result, name, parameters, body;
  std::string generic;  ///< The parameter of a template.
};

/// `count` elements of an array as operands: their list in the instruction, and their constraints.
struct Registers {
  Registers(std::string_view array, std::string_view constraint, int first, int count) {
    for (int i = 0; i < count; ++i) {
      const std::string_view comma = i > 0 ? ", " : "";
      list += fmt::format("{}%{}", comma, first + i);
      constraints += fmt::format(R"({}"{}"({}[{}]))", comma, constraint, array, i);
    }
    list = "{" + list + "}";
  }

  std::string list, constraints;
};

Instruction multiply(const Multiplier& row) {
  const auto words = [&](int rows) { return rows * row.k * size_of(row.data) / (4 * 32); };
  const int sums = row.m * row.forms[0].n / 32;
  const Registers d("d", is_float(row.sum) ? "+f" : "+r", 0, sums);
  const Registers a("a", "r", sums, words(row.m));
  const Registers b("b", "r", sums + words(row.m), words(row.forms[0].n));
  return {"void", function_name(row), c_type(row.sum) + "* d, const int* a, const int* b",
          fmt::format("asm volatile(\"{0} {1}, {2}, {3}, {1};\"\n      : {4}\n      : {5}, {6});",
                      row.forms[0].intrinsic, d.list, a.list, b.list, d.constraints, a.constraints,
                      b.constraints)};
}

Instruction load_matrices(int count, bool transposes) {
  const Registers to("to", "=r", 0, count);
  return {
      "void", fmt::format("load_x{}{}", count, transposes ? "_trans" : ""),
      "int* to, const void* row",
      fmt::format("asm volatile(\"ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [%{}];\"\n"
                  "      : {}\n      : \"r\"((uint)__cvta_generic_to_shared(row)) : \"memory\");",
                  count, transposes ? ".trans" : "", to.list, count, to.constraints)};
}

/// Only a whole chunk can pass by the first-level cache.
Instruction copy(int bytes) {
  return {"void", fmt::format("copy_{}_bytes", bytes), "void* to, const void* from, bool reads",
          fmt::format("asm volatile(\"cp.async.{0}.shared.global [%0], [%1], {1}, %2;\"\n      :: "
                      "\"r\"((uint)__cvta_generic_to_shared(to)), \"l\"(from), "
                      "\"r\"(reads ? {1} : 0) : \"memory\");",
                      bytes == chunk_bytes ? "cg" : "ca", bytes)};
}

Instruction unary(std::string name, std::string_view instruction, const std::string& from,
                  const std::string& to) {
  const auto constraint = [](const std::string& type) {
    return type == "float" ? 'f' : type == "int" ? 'r' : 'h';
  };
  return {to, std::move(name), from + " x",
          fmt::format("{} y;\n  asm(\"{} %0, %1;\" : \"={}\"(y) : \"{}\"(x));\n  return y;", to,
                      instruction, constraint(to), constraint(from))};
}

std::vector<Instruction> all_instructions() {
  std::vector<Instruction> all{
      unary("widen_float16", "cvt.f32.f16", "ushort", "float"),
      unary("round_to_float16", "cvt.rn.f16.f32", "float", "ushort"),
      unary("round_to_bfloat16", "cvt.rn.bf16.f32", "float", "ushort"),
      unary("round_to_tf32", "cvt.rna.tf32.f32", "int", "int"),
      unary("fast_power_of_two", "ex2.approx.ftz.f32", "float", "float"),
      {"void", "commit_copies", "", R"(asm volatile("cp.async.commit_group;" ::: "memory");)"},
      {"void", "wait_copies", "",
       R"(asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");)", "int pending"},
      {"T", "shuffle_xor", "T x, int distance, int team",
       "return __shfl_xor_sync(~0u >> (32 - team) << (threadIdx.x & 31 & -team), x, distance);",
       "class T"},
  };
  for (const int bytes : {4, 8, 16}) all.push_back(copy(bytes));
  for (const int count : {1, 2, 4}) {
    for (const bool transposes : {false, true}) all.push_back(load_matrices(count, transposes));
  }
  for (const Multiplier& row : multipliers()) {
    if (row.by_warp) all.push_back(multiply(row));
  }
  return all;
}

}  // namespace

std::string define_instructions(std::string_view kernels) {
  std::string text;
  for (const auto& [result, name, parameters, body, generic] : all_instructions()) {
    const auto is_followed_by = [&, &name = name](char next) {
      return kernels.find(name + next) != std::string_view::npos;
    };
    if (!is_followed_by('(') && !is_followed_by('<')) continue;
    if (!generic.empty()) text += "template <" + generic + ">\n";
    text += fmt::format("__device__ __forceinline__ {} {}({}) {{\n  {}\n}}\n", result, name,
                        parameters, body);
  }
  return text.empty() ? text : "\n#ifdef __CUDA_ARCH__\n" + text + "#endif\n";
}

}  // namespace tw::gpu
