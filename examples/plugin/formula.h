// A region of float32 arithmetic in which nothing is broadcast, so all tensors have one shape.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Formula {
  struct Step {
    std::string op;  ///< "add", "subtract", "multiply" or "relu".
    int left, right, result;
  };

  /// `refusal` is set if the region is anything else.
  explicit Formula(const char* region);

  const char* refusal = nullptr;
  int tensor_count = 0;
  std::vector<int> inputs, outputs;
  std::vector<Step> steps;

  /// The number of elements is `fixed_size` times each of these entries of a run's `sizes`.
  std::vector<int> open_sizes;
  std::int64_t fixed_size = 1;
};

/// For `tw_plugin::refuse`.
inline const char* refuse(const char* region) { return Formula(region).refusal; }
