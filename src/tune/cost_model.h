#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "records/records.h"

namespace tw::tuning {

/// Gradient-boosted trees that predict a candidate's gain from its decisions and its kernel's size.
/// All of that is in a record, so earlier runs teach it too, and a guess needs no compiling.
class CostModel {
 public:
  /// Throws `Unsupported` if XGBoost is not installed.
  CostModel();

  void add(const Record& record);

  /// The logarithm of each one's speedup over its default. Learns first, if enough has been added.
  std::vector<float> predict(std::span<const Record> candidates);

 private:
  struct Api;
  using Features = std::map<std::string, float>;
  struct Example {
    Features features;
    std::string kernel;
    double speedup;
  };

  static Features features_of(const Record& record);
  std::shared_ptr<void> to_matrix(std::span<const Features> rows) const;
  void learn();

  std::shared_ptr<const Api> api_;
  std::vector<Example> examples_;
  std::size_t learned_ = 0;  ///< How many examples the trees have seen.
  std::map<std::string, std::size_t> columns_;
  std::shared_ptr<void> booster_;
};

}  // namespace tw::tuning
