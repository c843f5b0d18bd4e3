#pragma once

#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tune/tasks.h"

namespace tw::tuning {

/// An implementation, and what it is to decide.
struct Proposal {
  const KernelImplementation* implementation;
  Decider::Wishes wishes;

  // A searched schedule draws its other decisions; see `Guesser`. Any other leaves them to its
  // formulas.
  std::uint64_t seed = 0;
  double boldness = 1;

  /// What to multiply its estimated time by, so that the estimate's mistakes get a turn too.
  double doubt = 1;
};

/// Chooses what to measure next for one task, by varying the fastest candidates so far.
class Search {
 public:
  /// Unless it `evolves`, each candidate is drawn at random from the whole space.
  Search(const Task& task, bool evolves, std::uint64_t seed);

  /// Alternatives, of which the most promising is to be measured. None once nothing is left to try.
  std::vector<Proposal> propose();

  /// Searched schedules will often start from these wishes.
  void suggest(Decider::Wishes wishes) { suggestion_ = std::move(wishes); }

  /// Learns the options of the decisions that a build came to.
  void note_built(const Record& record);
  void note_measured(const Record& record);

 private:
  using Parents = std::vector<const Record*>;

  std::size_t pick(std::size_t count) { return random_() % count; }
  bool chance(double share) { return std::bernoulli_distribution(share)(random_); }

  const KernelImplementation* choose_implementation();
  Parents measured(const std::string& implementation) const;
  Parents choose_family(const Parents& all);
  Decider::Wishes draw(const std::string& implementation);
  Decider::Wishes breed(const Parents& parents);
  void mutate(const Record& parent, Decider::Wishes& wishes);
  std::vector<Proposal> propose_searched(const KernelImplementation& implementation);
  std::vector<Proposal> propose_numbers(const KernelImplementation& implementation);

  const Task& task_;
  bool evolves_;
  std::mt19937_64 random_;
  std::deque<const KernelImplementation*> untried_;  ///< Each first runs under its own formulas.
  std::set<std::string> exhausted_;                  ///< Implementations.
  std::map<std::string, std::map<std::string, Decision>> space_;  ///< By implementation and name.
  std::map<std::string, Record> measured_;                        ///< By genome.
  std::set<std::string> proposed_;
  Decider::Wishes suggestion_;
};

}  // namespace tw::tuning
