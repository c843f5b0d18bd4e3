#pragma once

#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tune/cost_model.h"
#include "tune/tasks.h"

namespace tw::tuning {

/// An implementation, and the decisions in which it departs from its formulas.
struct Proposal {
  const KernelImplementation* implementation;
  Decider::Wishes wishes;
};

/// Chooses what to measure next for one task. It breeds the fastest candidates so far, and lets the
/// cost model pick among their offspring.
class Search {
 public:
  /// Unless it `evolves`, each candidate is drawn at random from the whole space.
  Search(const Task& task, bool evolves, std::uint64_t seed);

  /// Gives nothing once it finds no candidate that it has not given before. `model` may be null.
  std::optional<Proposal> propose(CostModel* model);

  /// Learns the options of the decisions that a build came to.
  void note_built(const Record& record);
  void note_measured(const Record& record);

 private:
  std::size_t pick(std::size_t count) { return random_() % count; }
  bool chance(double share) { return std::bernoulli_distribution(share)(random_); }

  Record draw();
  Record breed(std::span<const Record> parents);
  std::vector<Record> fittest() const;
  std::vector<Record> new_ones(const std::function<Record()>& make, std::size_t count);
  std::optional<Record> evolve(CostModel* model);

  const Task& task_;
  bool evolves_;
  std::mt19937_64 random_;
  std::deque<const KernelImplementation*>
      untried_;  ///< Each has its turn first, under its own formulas.
  std::map<std::string, std::map<std::string, Decision>> space_;  ///< By implementation and name.
  std::map<std::string, Record> measured_;                        ///< By genome.
  std::set<std::string> proposed_;
};

}  // namespace tw::tuning
