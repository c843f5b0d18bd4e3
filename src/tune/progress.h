#pragma once

#include <string>

#include "records/records.h"
#include "tilewright/tune.h"

namespace tw::tuning {

/// A bar that redraws itself on a terminal. Elsewhere it is a line every few seconds.
class Progress {
 public:
  explicit Progress(Log log);

  /// `done` is from 0 to 1.
  void show(const TuneReport& report, double done);

  /// Writes a line above the bar.
  void say(const std::string& line);

  void finish(const TuneReport& report);

 private:
  Log log_;
  bool on_terminal_;
  double shown_at_ = 0;
};

}  // namespace tw::tuning
