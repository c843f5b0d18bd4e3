// The implementations that could compute one kernel, and what records say of them.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "records/records.h"
#include "strategy/implement.h"
#include "tilewright/implementation.h"

namespace tw {

/// Puts the default first, and says why it is that. Says nothing if there is no other.
std::string rank(std::vector<KernelImplementation>& implementations);

bool applies(const Implementation& implementation, const Graph& graph, const Node& node,
             const Target& target);
KernelImplementation users_implementation(const Implementation& implementation,
                                          const Setting& setting, const Group& group);

/// Such as "matmul(float32[1, 512], float32[512, 1000])". It names the whole of a `batch`.
std::string signature_of(const Graph& graph, const Node& node, const ExprMap<Expr>& batch = {});

KernelKey key_of(const Setting& setting, const Group& group);

/// A user's kernel has one key under all its schedules.
KernelKey key_of(const Schedule& schedule, const Target& target);

/// The default schedule of a user's kernel, and the user's own if that has steps.
std::vector<KernelImplementation> implementations_of(const Schedule& schedule,
                                                     const Target& target);

/// A kernel, and the fields of a record that say how to make it again.
struct Candidate {
  ScheduledKernel kernel;
  Record record;
};

Candidate make_candidate(const KernelImplementation& implementation, Decider::Wishes wishes = {});

/// Throws `ScheduleError`, saying why, if the record no longer applies.
Candidate restore_candidate(std::span<const KernelImplementation> implementations,
                            const Record& record, const Target& target);

}  // namespace tw
