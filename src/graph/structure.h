// The operators that the entry function carries out itself. Only `sizes` has a tensor expression.
#pragma once

#include "graph/graph.h"

namespace tw {

/// How many elements a tensor may have and still be tracked as formulas: the pads of any rank.
constexpr int max_known_elements = 2 * max_rank;

/// `check`: fails the run unless the requirement holds. It has no inputs or outputs; its attributes
/// are `condition` (one expression), `message` and `values`.
void add_check(Graph& graph, Requirement requirement, std::vector<std::string> sources);

/// `read_sizes`: binds the variables of its attribute `symbols` to the elements of its one input,
/// an `Int64` tensor, each clamped to [-2^47, 2^47] so that index arithmetic cannot overflow. It
/// has no outputs. This is how data comes to decide a size.
void add_read_sizes(Graph& graph, ValueId value, Exprs symbols, std::vector<std::string> sources);

/// `name_sizes`: binds its `symbols` to its `formulas`, so that later formulas can stay short. It
/// has no inputs or outputs.
void add_name_sizes(Graph& graph, Exprs symbols, Exprs formulas, std::vector<std::string> sources);

/// `rank`: the model's output of the name `output` has only its last `rank` axes in this run. Those
/// before them have the size 1. It has no inputs or outputs.
void add_rank(Graph& graph, std::string output, const Expr& rank);

/// `draw`: binds its two `symbols`, which together make a key for random numbers: the seed of the
/// run, and how many draws the run has made before. It has no inputs or outputs. With `repeats`,
/// the seed is the same in every run.
Exprs add_draw(Graph& graph, std::vector<std::string> sources);

/// `sizes`: a small tensor whose elements, the attribute `elements`, are formulas of symbols.
/// Gives a constant if they all are constants.
ValueId add_sizes(Graph& graph, TensorType type, Exprs elements, std::vector<std::string> sources);

// An inner graph is a closed graph: it reads no value of the graph around it except through its
// inputs, but it does see that graph's symbols. Symbols that it binds itself end with it. Any
// output of a inner graph may be one of its inputs, a constant, or the same value as another
// output.

/// `if`: runs `inner_graphs[0]` if the attribute `condition` (one formula of symbols) holds, else
/// `inner_graphs[1]`. Both take the node's inputs, and their outputs become the node's. Where the
/// two may differ in a size, the node's output has a new symbol there, which is listed in the
/// attribute `symbols` and which the node binds from the branch that ran.
std::vector<ValueId> add_if(Graph& graph, Expr condition, std::vector<ValueId> inputs,
                            Graph if_true, Graph if_false, std::vector<std::string> sources);

/// `loop`: runs its one inner graph repeatedly. The fields are its attributes, each formula as a
/// list of one.
///
/// The inner graph's inputs match the node's. The first `carried` of them take, from the second
/// iteration on, the first `carried` outputs of the iteration before; their last values are the
/// node's first outputs. Each further output of the inner graph has a shape that is known before
/// the loop, and is stacked along a new first axis to give the node's output of the same position.
struct LoopSpec {
  Expr count;      ///< The most iterations to run; never negative.
  Expr iteration;  ///< The symbol that counts from 0 inside the inner graph.
  Expr proceed;  ///< Evaluated after each iteration, with the inner graph's symbols. False ends it.
  Expr iterations;  ///< How many ran: `count` if `proceed` is the constant true, else in `symbols`.
  int carried = 0;

  /// By carried value: -1, or the axis along which the inner graph's output is added to the end of
  /// that value, instead of replacing it. The axes before it have the size 1.
  Ints appends;

  /// What the node binds. Apart from `iterations`, each is one size of one carried value that may
  /// change: it stands in the inner graph's input and in the node's output, starts as the size of
  /// the node's input, and then follows the size of the inner graph's output.
  Exprs symbols;
};
std::vector<ValueId> add_loop(Graph& graph, const LoopSpec& loop, std::vector<ValueId> inputs,
                              Graph body, std::vector<std::string> sources);

/// `slices`: runs its one inner graph on consecutive slices of a batch, which lies along the first
/// axis of its outputs and of the inputs that are `cut`. The inner graph's outputs are those
/// slices. It has these attributes, and `first`, the symbol for the index of the slice's first
/// item.
struct SliceSpec {
  Expr total;       ///< The items in the batch.
  Expr per_thread;  ///< A slice has about so many items for each thread of the run.
  Expr items;       ///< The symbol for those of the current slice, inside the inner graph.
  Ints cut;         ///< By input: 1 if the inner graph takes a slice of it, and 0 if all.
};
std::vector<ValueId> add_slices(Graph& graph, const SliceSpec& slices, std::vector<ValueId> inputs,
                                Graph body, std::span<const TensorType> types,
                                std::vector<std::string> sources);

/// The symbols that the nodes of `graph` bind, and that therefore end with it if it is an inner
/// graph.
Exprs bound_symbols(const Graph& graph);

/// Whether each run of a node's inner graphs sees the whole of this input, as it is outside.
bool is_passed_whole(const Node& node, std::size_t input);

/// The position of the input that is also the graph's output `i`, if there is one.
std::optional<std::size_t> handed_on(const Graph& graph, std::size_t i);

/// The elements of a small constant or of a `sizes` node.
std::optional<Exprs> known_elements(const Graph& graph, ValueId value);
Exprs elements_of(const Array& array);

}  // namespace tw
