// From tensor expressions to a model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilewright/model.h"
#include "tilewright/schedule.h"

namespace tw {

/// The default schedule for a target. It is made of ordinary steps, and more can follow.
Schedule auto_schedule(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                       std::string_view target = "host");

/// The loop nest, with its extents and statements.
std::string to_string(const Schedule& schedule);

/// A model of one kernel, whose inputs and outputs have the names of their tensors. An index that
/// certainly leaves its tensor throws `InvalidModel` now; one that may is checked in each run.
/// With no `target`, it is that of `auto_schedule`, or else the host.
/// `threads` is how many run the model, and 0 is the default.
Model build(const Schedule& schedule, std::string_view target = {}, int threads = 0);

/// The same, under the options' `target` and `threads`. One of their `records` takes the place of
/// plain loops or of the default schedule, and of any other only if tuning measured that as slower.
Model build(const Schedule& schedule, const CompileOptions& options);

}  // namespace tw
