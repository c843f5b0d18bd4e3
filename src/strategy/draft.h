// What an implementation is given, and what it gives back.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/decode.h"
#include "graph/graph.h"
#include "target/target.h"
#include "te/definition.h"
#include "tilewright/options.h"
#include "tilewright/schedule.h"

namespace tw {

/// Nodes that become one kernel.
struct Group {
  enum class Kind : std::uint8_t {
    Plain,      ///< One anchor at most.
    Expansion,  ///< A convolution, and the depthwise one that reads it.
  };

  std::vector<NodeId> nodes;    ///< In order. The last one's outputs are the kernel's.
  std::vector<NodeId> anchors;  ///< Those that are not injective.
  Kind kind = Kind::Plain;
};

class Chooser;
class CommonLayouts;

/// Reads the element `at` of a value from what packing has made of it.
using Unpack = std::function<Expr(const Tensor& packed, const Indices& at)>;

/// A packed copy of a value, which another kernel needs anyway.
struct StandIn {
  TensorType type;
  Unpack unpack;
};

/// How the whole model reads the known values of one graph, or what they are made from.
struct WeightUses {
  std::set<ValueId> shared;  ///< Those that the kernels of several graphs read.
  std::set<ValueId> tables;  ///< The matrices in which a kernel looks up elements.
  std::set<ValueId> plain;   ///< Those that kernels read as if they arrived with each run.
};

/// What holds for all the kernels of one graph.
struct Setting {
  const Graph& graph;
  const Target& target;
  Optimize optimize = Optimize::Speed;
  std::vector<bool> foldable;        ///< By value: whether it is known before the model runs.
  std::map<ValueId, Exprs> strides;  ///< Of the values that lie inside a larger one.
  Chooser* chooser = nullptr;        ///< Knows the records, and the user's implementations.
  ExprMap<Expr> batch;  ///< In a slice of a batch: the whole size, by the slice's symbol.
  std::map<ValueId, StandIn> stand_ins;  ///< What kernels are given in place of these values.
  WeightUses uses;
  CommonLayouts* layouts = nullptr;  ///< If there are several targets.
};

struct KernelInput {
  ValueId value;
  std::optional<Schedule> packing;  ///< If given, the kernel reads what this makes of the value.
  Unpack unpack;                    ///< If given, it undoes the packing.
};

struct ScheduledKernel {
  Schedule schedule;
  std::vector<KernelInput> operands;  ///< For the inputs of the schedule.
  std::string implementation;
  Expr flops;
  std::string origin = "default";  ///< Of the schedule: "default", "record" or "user".
  std::string reason;              ///< Why this implementation was chosen.
  bool beats_default = false;      ///< Whether its record says so.
};

/// One element of a value, with where it is in that value.
struct Element {
  Indices at;
  Expr value;
};

/// The tensor expressions of one group, while an implementation is putting them together.
class Draft {
 public:
  Draft(const Setting& setting, const Group& group) : setting_(setting), group_(group) {}

  const Graph& graph() const { return setting_.graph; }
  const Target& target() const { return setting_.target; }
  Optimize optimize() const { return setting_.optimize; }
  const Node& anchor(int i = 0) const { return graph().nodes()[group_.anchors[i]]; }
  int anchor_count() const { return static_cast<int>(group_.anchors.size()); }
  Group::Kind kind() const { return group_.kind; }
  const Node& last() const { return graph().nodes()[group_.nodes.back()]; }
  bool is_foldable(ValueId value) const {
    return setting_.foldable[value] && !setting_.uses.plain.contains(value);
  }
  bool is_in_slice() const { return !setting_.batch.empty(); }

  /// Whether products of other shapes may have the anchor's known weights too.
  bool shares_weights() const;

  /// Whether a gather may read the packed copy of a value, which must then be exact.
  bool is_table(ValueId value) const { return setting_.uses.tables.contains(value); }

  /// Of the nodes that differ from the anchor only in their data, the one with the largest result.
  const Node& largest_sharer() const;

  /// Whether one of the group's nodes makes the value.
  bool computes(ValueId value) const;

  /// How a known value is stored, if it is encoded.
  std::optional<Encoded> encoded(ValueId value) const;

  /// The entry of one of its planes for the weight `at`, read where the plane lies.
  Expr read_plane(const Encoded& weights, std::size_t index, const Indices& at);

  /// A value as its operators define it, in terms of the kernel's inputs.
  Tensor tensor(ValueId value);

  /// The same for each operand of the anchor.
  std::vector<Tensor> operands();

  /// Has `results` stand for those of the anchor, in place of what its operator defines.
  void provide(const std::vector<Tensor>& results);

  /// An element as one expression. No anchor may lie between the value and the kernel's inputs.
  Expr read(ValueId value, Indices at);
  Expr read_any(ValueId value) { return read(value, te::axes_of(graph()[value].shape)); }

  /// The weights in the form that `pack` gives them. If they are foldable this is a new input, and
  /// otherwise a stage that the caller has to schedule.
  Tensor packed(ValueId value, const std::function<Tensor(const Tensor&)>& pack,
                Unpack unpack = {});

  /// Carries an element of `from` through the nodes that lead on to `to`, each of which keeps
  /// elements apart. This applies an epilogue.
  Element forward(ValueId from, Element element, ValueId to);

  /// The stage that stores the group's result, given the last anchor's `element` at each of `axes`.
  Tensor with_epilogue(const Indices& axes, Element element, const Expr& where = true);

  /// The stage that runs over `axes` and stores each element of `value` for which `where` holds.
  Tensor output(ValueId value, Indices axes, const Element& element,
                const Expr& where = true) const;

  /// Plain loops for `outputs`, over the inputs that they turn out to need.
  Schedule begin(const std::vector<Tensor>& outputs);
  ScheduledKernel finish(Schedule schedule, std::string implementation, const Expr& flops) const;

 private:
  struct Input {
    Tensor tensor;
    KernelInput operand;
  };

  Tensor input(ValueId value, const Shape& shape);
  Tensor plane(const Encoded& weights, std::size_t index);
  std::optional<Tensor> decoded(ValueId value);
  Expr offset(ValueId value, const Indices& at) const;
  Element apply(const Node& node, const std::map<ValueId, Element>& elements);

  const Setting& setting_;
  const Group& group_;
  std::map<ValueId, Tensor> tensors_;
  std::vector<Tensor> decoders_;  ///< Stages that cost less to repeat than to store.
  std::vector<Input> inputs_;
};

}  // namespace tw
