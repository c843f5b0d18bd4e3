// The passes that keep weights narrow. graph/decode.h has the node that they make.
#pragma once

#include <optional>
#include <string_view>

#include "graph/decode.h"
#include "passes/rewriter.h"

namespace tw {

/// Makes a `decode` of each large constant that is widened to floats, and then moves it past what
/// only rearranges or scales the weights, so that kernels find it next to them. `request` is the
/// option `weights`. `known` says which of the graph's inputs are known before the model runs.
Graph encode_weights(const Graph& graph, std::string_view request,
                     const std::vector<bool>& known = {});

/// Has a narrow table that a gather shares with other nodes be widened before them, so that
/// all read one tensor of floats.
Graph widen_tables_first(const Graph& graph);

/// Rounds the weights of float products to an encoding, unless they are that narrow already.
/// Whatever else reads the same tensor, as with a tied embedding, gets the rounded one too.
Graph round_weights(const Graph& graph, const Encoding& encoding,
                    const std::vector<bool>& known = {});

/// `encode_weights`, also in inner graphs, which are given the planes in place of the decoded
/// weights.
Graph narrow_weights(const Graph& graph, std::string_view request,
                     const std::vector<bool>& known = {});

/// The plane that has `number` for all the weights of that shape.
Plane uniform_plane(Graph& graph, const Shape& shape, const Expr& number);

/// The plane of `blocks` whose entries are `entry` of the operands, at the first weight of each.
Plane compute_plane(Rewriter& r, const Shape& shape, const Ints& blocks,
                    std::vector<ValueId> operands,
                    const std::function<Expr(const std::vector<Tensor>&, const Indices&)>& entry);

/// Encoded `weights` of the new graph times a known `factor`, which goes into their scales. Gives
/// nothing if that would take about as many scales as there are weights.
std::optional<ValueId> scale_encoded(Rewriter& r, ValueId weights, ValueId factor);

}  // namespace tw
