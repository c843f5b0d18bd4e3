#include "tune/search.h"

#include <fmt/format.h>

#include <algorithm>

namespace tw::tuning {
namespace {

constexpr std::size_t parent_count = 6;
constexpr std::size_t offspring_count = 48;
constexpr int generations = 2;
constexpr std::size_t attempts_per_child = 8;

/// The share of candidates that the cost model has no say in, so that it sees its mistakes.
constexpr double exploration = 0.15;

Decider::Wishes wishes_of(const Record& record) {
  Decider::Wishes wishes;
  for (const Decision& decision : record.decisions) {
    if (decision.value != decision.fallback) wishes[decision.name] = decision.value;
  }
  return wishes;
}

std::string genome_of(const Record& record) {
  std::string genome = record.implementation;
  for (const auto& [name, value] : wishes_of(record)) genome += fmt::format("\n{}={}", name, value);
  return genome;
}

}  // namespace

Search::Search(const Task& task, bool evolves, std::uint64_t seed)
    : task_(task), evolves_(evolves), random_(seed) {
  for (const KernelImplementation& implementation : std::span(task.implementations).subspan(1)) {
    // Plain loops for a product can take a hundred times as long, which only a small one can spare.
    if (implementation.is_users() || implementation.priority != loops_priority || task.flops < 2e7)
      untried_.push_back(&implementation);
  }
}

void Search::note_built(const Record& record) {
  auto& decisions = space_[record.implementation];
  for (const Decision& decision : record.decisions) decisions.try_emplace(decision.name, decision);
  proposed_.insert(genome_of(record));
}

void Search::note_measured(const Record& record) {
  if (std::ranges::count(task_.implementations, record.implementation,
                         &KernelImplementation::name) == 0)
    return;
  proposed_.insert(genome_of(record));
  measured_.insert_or_assign(genome_of(record), record);
}

Record Search::draw() {
  const auto implementation = std::next(space_.begin(), static_cast<int>(pick(space_.size())));
  Record record{
      .implementation = implementation->first, .flops = task_.flops, .bytes = task_.bytes};
  for (const auto& [name, decision] : implementation->second) {
    record.decisions.push_back(decision);
    record.decisions.back().value = decision.options[pick(decision.options.size())];
  }
  return record;
}

Record Search::breed(std::span<const Record> parents) {
  const auto choose = [&] {
    return &parents[std::min(pick(parents.size()), pick(parents.size()))];
  };
  const Record* mother = choose();
  Record child{.implementation = mother->implementation,
               .decisions = mother->decisions,
               .flops = task_.flops,
               .bytes = task_.bytes};
  if (child.decisions.empty()) return child;
  if (const Record* father = choose();
      father != mother && father->implementation == child.implementation && chance(0.3)) {
    for (Decision& decision : child.decisions) {
      const auto other = std::ranges::find(father->decisions, decision.name, &Decision::name);
      if (other != father->decisions.end() && chance(0.5)) decision = *other;
    }
    return child;
  }
  const auto& known = space_[child.implementation];
  do {
    Decision& decision = child.decisions[pick(child.decisions.size())];
    // A record that was read from the file has no options.
    if (decision.options.empty() && known.contains(decision.name))
      decision.options = known.at(decision.name).options;
    if (!decision.options.empty()) decision.value = decision.options[pick(decision.options.size())];
  } while (chance(0.4));
  return child;
}

/// The fastest, and then the fastest of each other implementation that is not far behind.
std::vector<Record> Search::fittest() const {
  std::vector<const Record*> all;
  for (const auto& [genome, record] : measured_) all.push_back(&record);
  std::ranges::stable_sort(all, std::greater(), &Record::speedup);
  std::vector<Record> parents;
  for (const Record* record : all) {
    const bool is_first =
        std::ranges::count(parents, record->implementation, &Record::implementation) == 0;
    if (record->speedup() <= all[0]->speedup() / (is_first ? 2 : 1.25)) continue;
    if (is_first || parents.size() < parent_count) parents.push_back(*record);
  }
  return parents;
}

std::vector<Record> Search::new_ones(const std::function<Record()>& make, std::size_t count) {
  std::vector<Record> records;
  std::set<std::string> genomes;
  for (std::size_t i = 0; i < offspring_count * attempts_per_child && records.size() < count; ++i) {
    Record record = make();
    const std::string genome = genome_of(record);
    if (!proposed_.contains(genome) && genomes.insert(genome).second)
      records.push_back(std::move(record));
  }
  return records;
}

std::optional<Record> Search::evolve(CostModel* model) {
  std::vector<Record> parents = fittest();
  if (parents.empty()) return std::nullopt;
  const auto child = [&] { return breed(parents); };
  if (model == nullptr || chance(exploration)) {
    std::vector<Record> one = new_ones(child, 1);
    return one.empty() ? std::nullopt : std::optional(std::move(one[0]));
  }
  std::multimap<float, Record, std::greater<>> ranked;
  std::normal_distribution<float> doubt(0, 0.01F);
  for (int generation = 0; generation < generations; ++generation) {
    std::vector<Record> offspring = new_ones(child, offspring_count);
    const std::vector<float> gains = model->predict(offspring);
    for (std::size_t i = 0; i < offspring.size(); ++i) {
      // Trees see no harm in a change that they have not met, so each one costs a little.
      const auto changes = static_cast<float>(wishes_of(offspring[i]).size());
      ranked.emplace(gains[i] + doubt(random_) - 0.005F * changes, std::move(offspring[i]));
    }
    if (ranked.empty()) return std::nullopt;
    parents.clear();
    for (auto next = ranked.begin(); next != ranked.end() && parents.size() < parent_count; ++next)
      parents.push_back(next->second);
  }
  return std::move(ranked.begin()->second);
}

std::optional<Proposal> Search::propose(CostModel* model) {
  if (!untried_.empty()) {
    const KernelImplementation* implementation = untried_.front();
    untried_.pop_front();
    return Proposal{implementation};
  }
  std::optional<Record> next = evolves_ ? evolve(model) : std::nullopt;
  if (!next) {
    std::vector<Record> one = new_ones([&] { return draw(); }, 1);
    if (one.empty()) return std::nullopt;
    next = std::move(one[0]);
  }
  proposed_.insert(genome_of(*next));
  return Proposal{
      &*std::ranges::find(task_.implementations, next->implementation, &KernelImplementation::name),
      wishes_of(*next)};
}

}  // namespace tw::tuning
