#include "tune/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "strategy/searched_schedule.h"

namespace tw::tuning {
namespace {

using Wishes = Decider::Wishes;

constexpr std::size_t parent_count = 6;
constexpr int attempts_per_child = 200;

/// So many searched schedules are drawn before any is varied.
constexpr std::size_t first_draws = 12;

/// Those of a searched schedule of about ten stages.
constexpr double ample_decisions = 120;

/// Lowering takes a fraction of the time of compiling and measuring, so several compete for a
/// trial.
constexpr int rival_draws = 6, rival_children = 4;

/// What is left to a formula is not wished for, so that it can follow the rest.
Wishes wishes_of(const Record& record) {
  Wishes wishes;
  for (const Decision& decision : record.decisions) {
    if (decision.value != decision.fallback || is_searched(record.implementation))
      wishes[decision.name] = decision.value;
  }
  return wishes;
}

std::string genome_of(std::string implementation, const Wishes& wishes) {
  for (const auto& [name, value] : wishes) implementation += fmt::format("\n{}={}", name, value);
  return implementation;
}

std::string genome_of(const Record& record) {
  return genome_of(record.implementation, wishes_of(record));
}

std::size_t count_differences(const Record& a, const Record& b) {
  const Wishes ours = wishes_of(a);
  const Wishes theirs = wishes_of(b);
  std::vector<std::pair<std::string, std::int64_t>> differences;
  std::ranges::set_symmetric_difference(ours, theirs, std::back_inserter(differences));
  return (differences.size() + 1) / 2;
}

/// Of records that are in order of speed. Each further one must be less like those before it, and
/// may be slower.
std::vector<const Record*> fittest(const std::vector<const Record*>& all) {
  std::vector<const Record*> parents;
  const std::size_t spacing = all.empty() ? 1 : 1 + all[0]->decisions.size() / 10;
  for (const Record* record : all) {
    const auto rank = static_cast<double>(parents.size());
    if (parents.size() == parent_count || record->speedup() * (1.1 + rank / 5) < all[0]->speedup())
      break;
    const auto is_alike = [&](const Record* other) {
      return count_differences(*record, *other) < parents.size() * spacing;
    };
    if (std::ranges::none_of(parents, is_alike)) parents.push_back(record);
  }
  return parents;
}

Wishes form_of(const Record& record) {
  Wishes form = wishes_of(record);
  std::erase_if(form, [](const auto& wish) {
    return wish.second == 0 || reach_of(wish.first) != Reach::Form;
  });
  return form;
}

/// The two halves of "KIND of STAGE".
std::string_view kind_in(std::string_view name) { return name.substr(0, name.find(" of ")); }
std::string_view stage_in(std::string_view name) { return name.substr(kind_in(name).size()); }

}  // namespace

Search::Search(const Task& task, bool evolves, std::uint64_t seed)
    : task_(task), evolves_(evolves), random_(seed) {
  for (const KernelImplementation& implementation : std::span(task.implementations).subspan(1)) {
    // Plain loops for a product can take a hundred times as long, which only a small one can spare.
    const bool is_slow = implementation.priority == loops_priority && task.flops >= 2e7;
    if (implementation.is_users() || (!is_slow && !is_searched(implementation.name)))
      untried_.push_back(&implementation);
  }
}

void Search::note_built(const Record& record) {
  auto& decisions = space_[record.implementation];
  for (const Decision& decision : record.decisions) decisions[decision.name] = decision;
  proposed_.insert(genome_of(record));
}

void Search::note_measured(const Record& record) {
  proposed_.insert(genome_of(record));
  measured_.insert_or_assign(genome_of(record), record);
}

/// Each gets turns by how close it has come to the best. Searched schedules start far behind, and
/// have the most to gain, while the numbers of a default soon have little left to give.
const KernelImplementation* Search::choose_implementation() {
  std::map<std::string, double> speedups;
  std::map<std::string, double> counts;
  double best = 1;
  for (const auto& [genome, record] : measured_) {
    if (record.is_of_plugin()) continue;
    speedups[record.implementation] = std::max(speedups[record.implementation], record.speedup());
    ++counts[record.implementation];
    best = std::max(best, record.speedup());
  }
  std::vector<double> weights;
  for (const KernelImplementation& implementation : task_.implementations) {
    const std::string& name = implementation.name;
    const double closeness = evolves_ ? speedups[name] / best : 1;
    const auto size = static_cast<double>(space_.contains(name) ? space_.at(name).size() : 0);
    // A schedule of very many decisions would spend the whole budget on catching up.
    const double prospect = closeness < 1 ? std::min(ample_decisions / (size + 1), 1.0) : 1;
    const double weight =
        is_searched(name) ? 2 * std::max(closeness * closeness, 0.25) * prospect * prospect
        : size > 0        ? std::pow(closeness, 4) / (1 + counts[name] / std::max(size, 10.0))
                          : 0;
    weights.push_back(exhausted_.contains(name) ? 0 : weight);
  }
  if (std::ranges::max(weights) == 0) return nullptr;
  return &task_
              .implementations[std::discrete_distribution(weights.begin(), weights.end())(random_)];
}

/// The fastest first.
Search::Parents Search::measured(const std::string& implementation) const {
  Parents all;
  for (const auto& [genome, record] : measured_) {
    if (record.implementation == implementation && record.ms > 0) all.push_back(&record);
  }
  std::ranges::stable_sort(all, std::greater(), &Record::speedup);
  return all;
}

/// The schedules of one form. A form that is behind may only have had few trials, so it gets turns
/// by what it may yet come to.
Search::Parents Search::choose_family(const Parents& all) {
  std::map<Wishes, Parents> families;
  for (const Record* record : all) families[form_of(*record)].push_back(record);
  if (families.empty() || chance(0.3)) return all;
  std::vector<double> weights;
  for (const auto& [form, family] : families) {
    const double room = 1 + 1.5 / std::sqrt(static_cast<double>(family.size()));
    weights.push_back(std::pow(std::min(room * family[0]->speedup() / all[0]->speedup(), 1.1), 8));
  }
  return std::next(families.begin(),
                   std::discrete_distribution(weights.begin(), weights.end())(random_))
      ->second;
}

Wishes Search::draw(const std::string& implementation) {
  Wishes wishes;
  for (const auto& [name, decision] : space_[implementation]) {
    const std::int64_t value = decision.options[pick(decision.options.size())];
    if (value != decision.fallback) wishes[name] = value;
  }
  return wishes;
}

void Search::mutate(const Record& parent, Wishes& wishes) {
  const bool draws = is_searched(parent.implementation);
  // Most decisions are about the loops of stages that take little of the time. Of a default's, each
  // kind gets the same share, however many stages have it.
  std::map<std::string_view, double> counts;
  for (const Decision& each : parent.decisions) ++counts[kind_in(each.name)];
  std::vector<double> weights;
  for (const Decision& each : parent.decisions) {
    const double drawn = reach_of(each.name) == Reach::Memory ? 2.5 : 1;
    weights.push_back(draws ? drawn : 1 / counts[kind_in(each.name)]);
  }
  const Decision& decision =
      parent.decisions[std::discrete_distribution(weights.begin(), weights.end())(random_)];
  const std::string& name = decision.name;
  // A record that was read from the file has no options.
  const auto& known = space_[parent.implementation];
  std::vector<std::int64_t> options =
      decision.options.empty() && known.contains(name) ? known.at(name).options : decision.options;
  std::erase(options, decision.value);
  if (draws && chance(0.06)) {
    std::erase_if(wishes, [&](const auto& wish) { return stage_in(wish.first) == stage_in(name); });
    return;
  }
  // Drawing it again favours the options that usually do well.
  if (options.empty() || (draws && chance(0.3))) {
    wishes.erase(name);
    return;
  }
  const std::size_t above = std::ranges::lower_bound(options, decision.value) - options.begin();
  const std::size_t beside = std::min(above - (above > 0 ? pick(2) : 0), options.size() - 1);
  const std::int64_t value = options[chance(0.5) ? beside : pick(options.size())];
  // What suits one stage of a pipeline tends to suit those that are like it now.
  const bool spreads = chance(draws ? 0.25 : reach_of(name) == Reach::Loops ? 0.5 : 0);
  for (const Decision& other : parent.decisions) {
    const bool is_like = kind_in(other.name) == kind_in(name) && other.value == decision.value;
    if (!is_like || (!spreads && other.name != name)) continue;
    wishes[other.name] = value;
    if (!draws && value == other.fallback) wishes.erase(other.name);
  }
}

Wishes Search::breed(const Parents& parents) {
  const auto choose = [&] {
    return parents[std::geometric_distribution<std::size_t>(0.4)(random_) % parents.size()];
  };
  const Record& mother = *choose();
  Wishes wishes = wishes_of(mother);
  if (mother.decisions.empty()) return wishes;
  if (const Record* father = choose(); father != &mother && chance(0.25)) {
    for (const auto& [name, value] : wishes_of(*father)) {
      if (chance(0.5)) wishes[name] = value;
    }
    return wishes;
  }
  do mutate(mother, wishes);
  while (chance(0.4));
  return wishes;
}

std::vector<Proposal> Search::propose_searched(const KernelImplementation& implementation) {
  if (!evolves_) return {{&implementation, {}, random_()}};
  const auto count = static_cast<std::size_t>(std::ranges::count_if(
      measured_, [](const auto& entry) { return is_searched(entry.second.implementation); }));
  const Parents parents = fittest(choose_family(measured(implementation.name)));
  const bool is_new =
      parents.empty() || count < first_draws || chance(count < 4 * first_draws ? 0.3 : 0.08);
  // The more decisions there are, the fewer can be left to chance before one of them is bad.
  constexpr std::array boldnesses{1.0, 1.0, 0.6, 0.3, 0.1};
  const double boldness = boldnesses.at(pick(boldnesses.size()));
  Wishes start = chance(0.6) ? suggestion_ : Wishes();
  // The estimate can tell good from bad within one form, but would always pick the same form.
  std::vector<const Decision*> forms;
  for (const auto& [name, decision] : space_[implementation.name]) {
    if (reach_of(name) == Reach::Form) forms.push_back(&decision);
  }
  if (!forms.empty() && count >= first_draws / 2 && chance(0.6)) {
    const Decision& form = *forms[pick(forms.size())];
    start[form.name] = form.options[pick(form.options.size())];
  }
  std::vector<Proposal> proposals;
  // Open sizes need code for every tail, which takes several times as long to compile.
  const int rivals = (is_new ? rival_draws : rival_children) * (task_.has_open_sizes ? 3 : 1);
  for (int i = 0; i < rivals; ++i) {
    proposals.push_back({&implementation, is_new ? start : breed(parents), random_(), boldness,
                         std::lognormal_distribution(0.0, 0.2)(random_)});
  }
  return proposals;
}

std::vector<Proposal> Search::propose_numbers(const KernelImplementation& implementation) {
  const Parents parents = evolves_ ? fittest(measured(implementation.name)) : Parents();
  for (int i = 0; i < 2 * attempts_per_child; ++i) {
    Wishes wishes =
        i < attempts_per_child && !parents.empty() ? breed(parents) : draw(implementation.name);
    if (proposed_.insert(genome_of(implementation.name, wishes)).second)
      return {{&implementation, std::move(wishes)}};
  }
  return {};
}

std::vector<Proposal> Search::propose() {
  if (!untried_.empty()) {
    const KernelImplementation* implementation = untried_.front();
    untried_.pop_front();
    return {{implementation}};
  }
  while (const KernelImplementation* implementation = choose_implementation()) {
    if (is_searched(implementation->name)) return propose_searched(*implementation);
    std::vector<Proposal> proposals = propose_numbers(*implementation);
    if (!proposals.empty()) return proposals;
    exhausted_.insert(implementation->name);
  }
  return {};
}

}  // namespace tw::tuning
