// What a model keeps between runs: its variable tensors and its resource variables.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "import/tflite/model.h"
#include "ops/terms.h"

namespace tw::tflite {

/// Gives each variable its current term while a model is converted.
///
/// A variable is state if a run both reads its old value and assigns it. One that is never assigned
/// is a constant. Only converting shows which is which, what sizes vary, and what each branch or
/// loop assigns. So the importer converts again for as long as `learn` has news.
class Variables {
 public:
  using Id = std::int64_t;

  Id of_tensor(const TensorDef& tensor);
  Id of_resource(std::string_view container, std::string_view name);

  /// Starts a conversion, and declares the state as inputs whose names are not yet `taken`.
  void begin(Composer& composer, std::set<std::string> taken);

  /// `declared` gives the type of a variable that has none yet.
  Term read(Id id, const TensorDef& declared);
  void write(Id id, const Term& value);
  bool any_written() const;

  /// Whether the conversion has to be repeated. One that `failed` may have taken state for a
  /// constant.
  bool learn(bool failed);

  /// Ends the conversion of the model, whose own outputs these are.
  Graph finish(std::vector<std::pair<std::string, Term>> outputs) const;

  /// Ends the conversion of a subgraph whose assignments are the initial values.
  void finish_initializer();

  /// Carries the variables that the subgraphs of a branch or a loop assign into and out of them.
  class Crossing {
   public:
    Crossing(Variables& variables, const OperatorDef& op);

    /// The operands, followed by the values of the variables.
    Terms with_values(Terms operands) const;

    /// Assigns the values at the end of such a list, and returns the rest.
    Terms without_values(Terms terms) const;

    /// Converts an inner graph from one such list to the next. `body` sees only the operands.
    Terms convert(const Terms& terms, const std::function<Terms(const Terms&)>& body) const;

   private:
    Variables& variables_;
    const OperatorDef& op_;
    std::vector<Id> ids_;
  };

 private:
  struct Variable {
    std::string name;
    bool is_tensor = false;
    std::optional<DType> dtype;  ///< None until it is first initialized, read or assigned.
    Ints shape;
    std::vector<bool> varies;
    std::optional<Array> initial;
    std::int64_t fill = 0;  ///< Without `initial`.
    bool is_read = false, is_written = false, is_state = false;

    void declare(DType type, Ints sizes);
    bool adapt_to(const Shape& last);
  };

  Variable& at(Id id);
  Term read(Id id);

  std::vector<Variable> variables_;
  std::map<const TensorDef*, Id> tensors_;
  std::map<std::pair<std::string, std::string>, Id> resources_;
  std::map<const OperatorDef*, std::set<Id>> assigned_by_;

  // Of the current conversion.
  Composer* composer_ = nullptr;
  std::map<Id, Term> inputs_, assigned_;
  std::map<Id, StateTensor> state_;
  std::vector<const OperatorDef*> open_;  ///< The operators whose inner graphs are being converted.
  bool has_news_ = false;
};

/// What LiteRT fills a variable tensor with at first.
std::int64_t initial_level(const TensorDef& tensor);

}  // namespace tw::tflite
