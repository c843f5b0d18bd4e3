// Which products go to tensor cores, and which of their operands are stored as they read them.
#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace tw {

class Chooser;

/// Notes the type that the model gives each product, before `widen_halves` makes them all alike.
/// The note is one more of the node's sources, since every pass hands those on.
Graph note_product_types(const Graph& graph, const Target& target);

/// Takes the notes off, and gives the attribute `rounds_to` to each product that was in half
/// precision or that the target's precision covers, if the target has tensor cores for it. An
/// operand is rounded where it is made if only such products read it, or if it was a half anyway.
Graph round_operands(const Graph& graph, const Target& target, const Chooser& chooser);

}  // namespace tw
