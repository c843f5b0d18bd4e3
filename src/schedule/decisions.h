// The choices that a default schedule makes by formula, and that tuning may make otherwise.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "schedule/state.h"

namespace tw {

struct Decision {
  std::string name;
  std::int64_t value = 0;
  std::int64_t fallback = 0;          ///< What the formula gave.
  std::vector<std::int64_t> options;  ///< Ascending, with the fallback among them.
};

/// Gives `fallback`, unless a `Decider` wants one of `options`. Each must give the same results.
std::int64_t decide(const std::string& name, std::int64_t fallback,
                    std::vector<std::int64_t> options);
bool decide(const std::string& name, bool fallback);

/// "KIND of STAGE", which stays the name of one stage's decision whatever was decided before it.
std::string of_stage(std::string_view kind, TensorId stage);

/// Decides among the numbers from `least` to `most`.
std::int64_t decide_between(const std::string& name, std::int64_t fallback, std::int64_t least,
                            std::int64_t most);

/// Decides among sizes from an eighth of `fallback` to eight times it, from 1 to `most`.
std::int64_t decide_size(const std::string& name, std::int64_t fallback, std::int64_t most);

/// Takes the steps, with each constant factor of a split as a decision.
ScheduleState apply_with_decisions(ScheduleState state, std::vector<Step> steps);

/// Answers its thread's calls of `decide` for as long as it lives, so that nothing has to be passed
/// down to them. A name that comes up again is numbered: "rows", "rows 2".
class Decider {
 public:
  using Wishes = std::map<std::string, std::int64_t>;

  /// A wish that is not an option gets the nearest one.
  explicit Decider(Wishes wishes = {});
  Decider(const Decider&) = delete;
  Decider& operator=(const Decider&) = delete;
  ~Decider();

  std::int64_t answer(Decision decision);
  const std::vector<Decision>& made() const { return made_; }

 private:
  Wishes wishes_;
  std::vector<Decision> made_;
  std::map<std::string, int> counts_;
  Decider* outer_;
};

}  // namespace tw
