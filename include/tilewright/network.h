// Graphs of operators, built by hand or read from a model, and operators of the user's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/attrs.h"
#include "tilewright/model.h"
#include "tilewright/te.h"

namespace tw {

class Graph;
class SourceFiles;

/// An operator's results as tensor expressions. It may be called several times for one node. An
/// optional ONNX input that is left out before a later one is an undefined tensor.
using OpDefinition = std::function<std::vector<Tensor>(const std::vector<Tensor>&, const Attrs&)>;

/// The attributes with which an operator works on operands in the layout `to`, where those given
/// were for `from`. Nothing keeps it in `from`.
using LayoutRule = std::function<std::optional<Attrs>(const Attrs&, const std::string& from,
                                                      const std::string& to)>;

/// An operator for `Network::apply` and `ImportOptions::operators`. It takes any attributes, is
/// fused and scheduled as the built-in ones are, and has its indices checked as in `build`.
OpRef define_op(std::string name, OpDefinition definition, LayoutRule layout = {});

/// A graph of operators; `Graph` in Python. Copies share one graph. A call that throws leaves it as
/// it was.
class Network {
 public:
  /// A tensor of one network.
  struct Edge {
    int id = -1;
    const Graph* graph = nullptr;
  };

  Network();

  /// Each size is a number or a `te::var`. Sizes of one name are one size.
  Edge input(std::string name, Shape shape, DType dtype = DType::Float32);
  Edge constant(const Array& array);
  void output(std::string name, Edge edge);

  /// A negative axis counts from the end, and elementwise operators broadcast as numpy does.
  std::vector<Edge> apply(std::string_view op, const std::vector<Edge>& inputs, Attrs attrs = {});
  std::vector<Edge> apply(const OpRef& op, const std::vector<Edge>& inputs, Attrs attrs = {});

  DType dtype(Edge edge) const;
  const Shape& shape(Edge edge) const;

 private:
  friend const Graph& graph_of(const Network& network);
  friend const SourceFiles& source_files_of(const Network& network);
  friend Network network_of(Graph graph, const SourceFiles& files);

  std::shared_ptr<Graph> graph_;
  std::shared_ptr<SourceFiles> source_files_;
};

std::string to_string(const Network& network);

/// Reads a model file, or its bytes, without compiling it. The weights stay in the file, so if that
/// is written to later, compiling the network throws `InvalidInput`.
Network import_model(const std::string& path, const ImportOptions& options = {});
Network import_model(std::span<const std::byte> model, const ImportOptions& options = {});

Model compile(const Network& network, const CompileOptions& options = {});

}  // namespace tw
