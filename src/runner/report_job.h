// The work of `bench` and `profile`, which a worker can do in their place.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "runner/messages.h"
#include "runner/npy.h"
#include "runtime/library.h"

namespace tw::runner {

struct ReportJob {
  std::string model;  ///< What to call it.
  NamedArrays feeds;
  int threads = 0;
  bool profiles = false;
  bool json = false;
};

/// Only a profile has the last two.
struct ReportTexts {
  std::string summary, trace, html;
};

ReportTexts make_report(const ReportJob& job, std::shared_ptr<const runtime::Library> library);

/// Has the worker that the shell command `runner` starts make the report.
ReportTexts request_report(const ReportJob& job, std::span<const Array> library,
                           const std::string& runner);

/// The worker's side of that.
Message answer_report(const Message& request);

}  // namespace tw::runner
