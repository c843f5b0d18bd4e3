#include "tune/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/device/driver_library.h"
#include "tilewright/error.h"

namespace tw::tuning {
namespace {

constexpr float missing = std::numeric_limits<float>::quiet_NaN();
constexpr int trees = 40;

/// With these, learning takes a few hundredths of the time of the trials.
constexpr std::size_t max_examples = 4000;
constexpr double growth_to_relearn = 1.08;

/// How much slower than this a candidate is does not matter. Failures count as this too.
constexpr double min_speedup_learned = 0.4;

float log_size(double value) { return static_cast<float>(std::log2(value + 0.5)); }

}  // namespace

/// XGBoost is loaded on demand, so that compiling and running need neither it nor its OpenMP.
struct CostModel::Api {
  using Size = std::uint64_t;

  runtime::DriverLibrary library{{"libxgboost.so.0", "libxgboost.so"}, "install libxgboost0"};
  const char* (*last_error)() = library["XGBGetLastError"];
  int (*create_matrix)(const float*, Size, Size, float, void**,
                       int) = library["XGDMatrixCreateFromMat_omp"];
  int (*set_info)(void*, const char*, const float*, Size) = library["XGDMatrixSetFloatInfo"];
  int (*free_matrix)(void*) = library["XGDMatrixFree"];
  int (*create_booster)(void* const*, Size, void**) = library["XGBoosterCreate"];
  int (*set_parameter)(void*, const char*, const char*) = library["XGBoosterSetParam"];
  int (*add_tree)(void*, int, void*) = library["XGBoosterUpdateOneIter"];
  int (*predict)(void*, void*, int, unsigned, int, Size*,
                 const float**) = library["XGBoosterPredict"];
  int (*free_booster)(void*) = library["XGBoosterFree"];

  void check(int status) const {
    if (status != 0) throw Error(std::string("XGBoost failed: ") + last_error());
  }
};

CostModel::CostModel() : api_(std::make_shared<Api>()) {}

/// A decision that is left to its formula has no value here, since that is not known in advance.
CostModel::Features CostModel::features_of(const Record& record) {
  Features features{{"flops", log_size(record.flops)},
                    {"bytes", log_size(record.bytes)},
                    {"intensity", log_size(record.flops) - log_size(record.bytes)},
                    {"is " + record.implementation, 1}};
  for (const Decision& decision : record.decisions) {
    const float value = log_size(static_cast<double>(decision.value));
    features["change of " + decision.name] =
        value - log_size(static_cast<double>(decision.fallback));
    if (decision.value != decision.fallback) features["value of " + decision.name] = value;
  }
  return features;
}

void CostModel::add(const Record& record) {
  if (!record.is_of_plugin())
    examples_.push_back({features_of(record), record.key.kernel, record.speedup()});
}

std::shared_ptr<void> CostModel::to_matrix(std::span<const Features> rows) const {
  std::vector<float> cells(rows.size() * columns_.size(), missing);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const auto& [name, value] : rows[row]) {
      const auto column = columns_.find(name);
      if (column != columns_.end()) cells[row * columns_.size() + column->second] = value;
    }
  }
  void* matrix = nullptr;
  api_->check(api_->create_matrix(cells.data(), rows.size(), columns_.size(), missing, &matrix, 1));
  return {matrix, api_->free_matrix};
}

void CostModel::learn() {
  learned_ = examples_.size();
  const auto recent = std::span(examples_).last(std::min(learned_, max_examples));
  std::map<std::string, double> best;
  for (const Example& example : recent) {
    best[example.kernel] = std::max({best[example.kernel], example.speedup, 1.0});
    for (const auto& [name, value] : example.features) columns_.try_emplace(name, columns_.size());
  }
  std::vector<Features> rows;
  std::vector<float> labels;
  std::vector<float> weights;
  for (const Example& example : recent) {
    rows.push_back(example.features);
    labels.push_back(static_cast<float>(std::log(std::max(example.speedup, min_speedup_learned))));
    // It is the order of the fast ones that matters.
    weights.push_back(
        static_cast<float>(0.2 + std::pow(example.speedup / best[example.kernel], 2)));
  }
  const std::shared_ptr<void> owner = to_matrix(rows);
  void* const matrix = owner.get();
  api_->check(api_->set_info(matrix, "label", labels.data(), labels.size()));
  api_->check(api_->set_info(matrix, "weight", weights.data(), weights.size()));
  void* booster = nullptr;
  api_->check(api_->create_booster(&matrix, 1, &booster));
  booster_ = {booster, api_->free_booster};
  // One thread, since idle ones of OpenMP's would spin beside the next measurement.
  for (const auto& [name, value] : std::map<std::string, const char*>{{"nthread", "1"},
                                                                      {"verbosity", "0"},
                                                                      {"tree_method", "exact"},
                                                                      {"base_score", "0"},
                                                                      {"max_depth", "5"},
                                                                      {"min_child_weight", "0.2"},
                                                                      {"lambda", "0.3"},
                                                                      {"eta", "0.25"}}) {
    api_->check(api_->set_parameter(booster, name.c_str(), value));
  }
  for (int tree = 0; tree < trees; ++tree) api_->check(api_->add_tree(booster, tree, matrix));
}

std::vector<float> CostModel::predict(std::span<const Record> candidates) {
  if (static_cast<double>(examples_.size()) > growth_to_relearn * static_cast<double>(learned_))
    learn();
  if (!booster_ || candidates.empty()) return std::vector<float>(candidates.size());
  std::vector<Features> rows;
  for (const Record& candidate : candidates) rows.push_back(features_of(candidate));
  const std::shared_ptr<void> matrix = to_matrix(rows);
  Api::Size count = 0;
  const float* results = nullptr;
  api_->check(api_->predict(booster_.get(), matrix.get(), 0, 0, 0, &count, &results));
  return {results, results + count};
}

}  // namespace tw::tuning
