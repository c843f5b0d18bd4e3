// Each launch is a nest: a stage that is computed whole, and those that it computes row by row,
// such as the sums of a softmax.
#pragma once

#include <algorithm>
#include <vector>

#include "schedule/state.h"
#include "target/machines.h"

namespace tw::gpu {

/// A stage of a nest, with the host's axis that each of its own goes along with, or `none`.
struct Member {
  Tensor tensor;
  std::vector<int> host_axes;
};

struct Nest {
  std::vector<Member> members;  ///< The host, and then its tenants.
  std::vector<int> row_axes;    ///< Of the host. They number the rows.

  const Tensor& host() const { return members[0].tensor; }

  Expr rows() const {
    Shape sizes;
    for (const int axis : row_axes) sizes.push_back(host().shape()[axis]);
    return product(sizes);
  }

  bool numbers_rows(const Member& member, int axis) const {
    return std::ranges::count(row_axes, member.host_axes[axis]) > 0;
  }

  /// How many of a member's elements one row has.
  Expr row_elements(const Member& member) const {
    Shape sizes = member.tensor.shape();
    for (int axis = 0; axis < member.tensor.rank(); ++axis) {
      if (numbers_rows(member, axis)) sizes[axis] = 1;
    }
    return product(sizes);
  }
};

/// Inlines cheap stages, and divides the rest into nests. No stage is placed yet.
std::vector<Nest> form_nests(Schedule& s, const Gpu& gpu);

/// Roughly how many values one element folds.
std::int64_t reduction_length(const Definition& definition);

// Each of these schedules a nest of one kind through shared memory, or declines any other.
bool schedule_product(Schedule& s, const Nest& nest, const Gpu& gpu);
bool schedule_transpose(Schedule& s, const Nest& nest, const Gpu& gpu);

}  // namespace tw::gpu
