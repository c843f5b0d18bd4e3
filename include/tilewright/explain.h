// Text for people who work on a kernel's speed.
#pragma once

#include <string>

#include "tilewright/model.h"
#include "tilewright/schedule.h"

namespace tw {

/// A Python module whose function `schedule(inputs, outputs)` takes the same steps.
std::string python_steps(const Schedule& schedule);

/// Each kernel's time and its share of this machine's peak and bandwidth, followed by the model's
/// `source("report")`, which says what slows its loops. It runs the model as `profile` does, unless
/// that is for another machine.
std::string explain(const Model& model, const Feeds& feeds = {});

}  // namespace tw
