// The schedules that tuning can reach from plain loops, with none of the default's rules.
#pragma once

#include <string_view>

#include "schedule/decisions.h"
#include "target/target.h"
#include "tilewright/schedule.h"

namespace tw {

/// The name of the implementation that has such a schedule.
constexpr std::string_view searched_name = "searched";
inline bool is_searched(std::string_view implementation) { return implementation == searched_name; }

/// Schedules any tensor expressions for a CPU. Every choice is a decision, named "KIND of STAGE",
/// and the fallbacks give plain loops. Throws `ScheduleError` at those that exclude each other.
void searched_schedule(Schedule& s, const Target& target);

/// What a decision changes. One of form calls for other answers to most of the rest.
enum class Reach : std::uint8_t { Loops, Memory, Form };
Reach reach_of(std::string_view decision);

/// The wishes that inline and place the stages about as `other` does.
Decider::Wishes placements_like(const ScheduleState& other);

}  // namespace tw
