// What an operator's converter sees of its node.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "import/onnx/proto.h"
#include "ops/terms.h"
#include "tilewright/error.h"

namespace tw::onnx {

using Attributes = std::map<std::string_view, const AttributeProto*>;

/// One node with its inputs. It records what is read, since a converter that passes over an input
/// or an attribute would give a wrong answer silently.
class Call {
 public:
  Call(Composer& builder, int version, const NodeProto& node, Terms inputs, Attributes attributes);

  Composer& composer;
  const int opset;
  std::string_view producer;  ///< The program that wrote the model.

  /// Converts a subgraph of the node in the current inner graph, and gives its outputs.
  std::function<Terms(const GraphProto&, const Terms& inputs)> run_subgraph;

  /// Whether an input of the node is an input of the model that is kept as state.
  std::function<bool(int position)> is_state;

  /// Throws `InvalidModel` if it is left out.
  Term input(int position);

  /// Undefined if it is left out.
  Term optional_input(int position);

  /// All from `first` on.
  Terms inputs(int first = 0);

  /// From now on the input is `term`, so that another operator's converter can do the rest.
  void replace_input(int position, const Term& term) { inputs_.at(position) = term; }

  /// From now on, inputs that are 16-bit floats arrive as `Float32`.
  void widen_inputs();

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants_output(int position) const;

  // Without a fallback, an attribute is required.
  bool has(std::string_view name) const { return attributes_.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string text(std::string_view name, std::optional<std::string_view> fallback = {});
  Ints integers(std::string_view name);  ///< Empty if it is left out, as the other lists are.
  Reals reals(std::string_view name);
  Names texts(std::string_view name);
  Array tensor(std::string_view name);
  const GraphProto& graph(std::string_view name);

  /// An integer in [1, 2^30].
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> fallback = {});

  /// A text that is one of `choices`, and the first if it is left out.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);

  /// An element type, or `fallback` if it is left out or 0.
  DType dtype(std::string_view name, DType fallback);

  /// Accepts an attribute that cannot change the result.
  void ignore(std::string_view name) { unread_.erase(name); }

  /// A list that was an attribute before the opset `since`, and is an input from then on.
  Term list(std::string_view name, int position, int since);

  /// An input of rank 2, transposed if the attribute `transposes` says so.
  Term matrix(int position, std::string_view transposes);

  /// The elements of a term that decides an axis or a rank, and so must be a constant.
  Ints fixed_integers(const Term& term, std::string_view what) const;

  /// The only element of a tensor, as a size and as a scalar.
  Expr read_one(const Term& term) const;
  Term one(const Term& term) const;

  /// Every attribute, for an operator of the user's.
  Attrs all_attributes();

  /// Throws if an input or an attribute has not been read.
  void expect_all_read() const;

 private:
  const AttributeProto* find(std::string_view name, AttributeProto::Type type, bool required);

  const NodeProto& node_;
  Terms inputs_;
  std::vector<bool> inputs_read_;
  bool widens_ = false;
  Attributes attributes_, unread_;
};

}  // namespace tw::onnx
