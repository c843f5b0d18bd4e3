// What the layout passes share: a tensor's change of layout, and what that means for an operator.
#pragma once

#include <optional>
#include <string>

#include "graph/layout.h"
#include "passes/rewriter.h"
#include "tilewright/options.h"

namespace tw {

/// A tensor that the old graph holds in the layout `from`, and the new one in `to`. Its dimensions
/// are numbered as they appear in `from`, so equal arrangements have equal fields.
struct Arrangement {
  Layout from, to;
  Shape sizes;
  std::string letters;  ///< Of the dimensions, if an operator has said what they are.

  static Arrangement natural(const Shape& shape);

  /// From layouts as text. `unpadded` are the sizes in the order of `standard`, or empty.
  static Arrangement between(const std::string& from, const std::string& to, const Shape& stored,
                             const Shape& unpadded = {}, const std::string& standard = {});

  /// The sizes in the order of `standard` if `to` has padding, and otherwise none.
  Shape unpadded(const std::string& standard) const;

  /// The same, if the old graph holds the tensor in `layout` instead.
  Arrangement held_as(const Layout& layout) const;
};

/// Adds what takes `value` from the arrangement's `from` to its `to`, if anything must.
ValueId add_transform(Rewriter& r, ValueId value, const Arrangement& change);

/// A node after a change of layouts. An operand that has no arrangement stays as it is.
struct Rearranged {
  Attrs attrs;
  std::vector<std::optional<Arrangement>> inputs, outputs;
};

/// Whether the node has the attributes `data_layout` and `kernel_layout`.
bool has_kernel_layout(const Node& node);

/// The layouts that the fast kernels take, such as {"NHWC", "OIHW"}, if the node has such kernels.
std::optional<std::vector<std::string>> native_layouts(const Node& node);

/// A convolution of any kind, in a data layout and a kernel layout, which may be "default".
Rearranged rearrange_convolution(const Graph& graph, const Node& node,
                                 const std::vector<std::string>& layouts);

/// An operator that follows layouts, when one of its operands is arranged as `leader`. Gives
/// nothing if it cannot work that way, as a reduction over a dimension with blocks cannot.
std::optional<Rearranged> follow(const Graph& graph, const Node& node, const Arrangement& leader);

/// What `requests` ask of a node, or null.
const std::vector<std::string>* find_request(const LayoutRequests& requests, const Graph& graph,
                                             const Node& node);

/// The layout that a pooling or a resizing is labelled with, or else the one that its attributes
/// suggest.
std::string apparent_layout(const Graph& graph, const Node& node);

/// Such as "HW".
std::string spatial_letters(const Node& convolution);

}  // namespace tw
