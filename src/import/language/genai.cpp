#include "import/language/genai.h"

#include <fmt/format.h>

#include <algorithm>

#include "import/language/folder.h"
#include "import/language/interface.h"
#include "import/onnx/importer.h"
#include "import/onnx/proto.h"
#include "ops/terms.h"
#include "support/check.h"
#include "support/files.h"
#include "support/text.h"

namespace tw::language {
namespace {

using onnx::GraphProto;
using onnx::NodeProto;

// Names that no exporter gives.
constexpr std::string_view wanted = "the wanted rows";
constexpr std::string_view gathered = "the wanted rows of the last layer";

/// Has the product that gives the logits take only the wanted rows, if nothing but arithmetic with
/// constants follows it.
bool gather_early(GraphProto& graph, std::string_view logits) {
  const auto maker_of = [&](std::string_view value) {
    return std::ranges::find_if(graph.nodes, [&](const NodeProto& node) {
      return std::ranges::count(node.outputs, value) > 0;
    });
  };
  const auto is_constant = [&](std::string_view value) {
    const auto maker = maker_of(value);
    return maker == graph.nodes.end() || maker->type == "Constant";
  };
  for (auto node = maker_of(logits); node != graph.nodes.end() && !node->inputs.empty();
       node = maker_of(node->inputs[0])) {
    if (node->type == "MatMul" || node->type == "MatMulNBits") {
      const onnx::AttributeProto axis{
          .name = "axis", .type = onnx::AttributeProto::Type::Integer, .integer = -2};
      const NodeProto gather{.name = "wanted",
                             .type = "Gather",
                             .inputs = {std::exchange(node->inputs[0], gathered), wanted},
                             .outputs = {gathered},
                             .attributes = {axis}};
      graph.nodes.insert(node, gather);
      return true;
    }
    const bool is_arithmetic =
        std::ranges::count(onnx::Names{"Add", "Cast", "Div", "Mul", "Tanh"}, node->type) > 0;
    if (!is_arithmetic || !std::all_of(node->inputs.begin() + 1, node->inputs.end(), is_constant))
      break;
  }
  return false;
}

class Wrapper {
 public:
  Wrapper(const Config& config, onnx::ModelProto model)
      : config_(config), decoder_(config.section("model.decoder")), model_(std::move(model)) {}

  Graph build(const ImportOptions& options) {
    Composer composer;
    Interface interface(composer, declare_caches(), config_.count("model.context_length"), options);
    ImportOptions inner{.operators = options.operators};
    std::map<std::string, Term> inputs = feeds(composer, interface);
    for (const auto& [past, present] : caches_) inputs[past] = interface.input(past);
    inner.state.insert(caches_.begin(), caches_.end());
    for (const onnx::ValueInfo& input : model_.graph.inputs) {
      if (inputs.contains(std::string(input.name))) continue;
      throw Unsupported(fmt::format("the decoder's input {} is not supported", quote(input.name)));
    }
    const std::string name = decoder_.text("outputs.logits").value_or("logits");
    const bool is_gathered = gather_early(model_.graph, name);
    inputs[std::string(wanted)] = interface.input("wanted");

    const std::map<std::string, Term> outputs = onnx::inline_model(model_, composer, inputs, inner);
    const auto output = [&](const std::string& key) {
      if (!outputs.contains(key)) throw InvalidModel("the decoder has no output " + quote(key));
      return outputs.at(key);
    };
    for (const auto& [past, present] : caches_) interface.set_next(past, output(present));
    composer.set_source("wanted");
    const Term logits = cast(DType::Float32, take(ranked(output(name), 3, "the logits"), 0, 0));
    return interface.finish(is_gathered ? logits : gather(logits, interface.input("wanted"), 0));
  }

 private:
  std::optional<DType> type_of(std::string_view name) const {
    const auto input = std::ranges::find(model_.graph.inputs, name, &onnx::ValueInfo::name);
    if (input == model_.graph.inputs.end()) return std::nullopt;
    return onnx::element_type(input->type_code);
  }

  std::string numbered(const std::string& key, std::string fallback, std::int64_t layer) const {
    std::string name = decoder_.text(key).value_or(std::move(fallback));
    const std::size_t place = name.find("%d");
    if (place == std::string::npos) throw InvalidModel(decoder_.label(key) + " has no %d");
    return name.replace(place, 2, std::to_string(layer));
  }

  std::vector<DeclaredInput> declare_caches() {
    const std::vector<Dim> shape{1, decoder_.count("num_key_value_heads"), "past",
                                 decoder_.count("head_size")};
    std::vector<DeclaredInput> caches;
    for (std::int64_t layer = 0; layer < decoder_.count("num_hidden_layers"); ++layer) {
      for (const std::string kind : {"key", "value"}) {
        const auto& [past, present] = caches_.emplace_back(
            numbered("inputs.past_" + kind + "_names", "past_key_values.%d." + kind, layer),
            numbered("outputs.present_" + kind + "_names", "present.%d." + kind, layer));
        const std::optional<DType> type = type_of(past);
        if (!type) throw InvalidModel("the decoder has no input " + quote(past));
        caches.push_back({past, *type, shape});
      }
    }
    return caches;
  }

  /// Those of the usual inputs that the decoder has.
  std::map<std::string, Term> feeds(Composer& composer, const Interface& interface) const {
    const std::map<std::string, Term> usual{
        {"input_ids", interface.tokens(config_.count("model.vocab_size"))},
        {"attention_mask", full(composer, DType::Int32, {interface.length()}, 1)},
        {"position_ids", interface.positions()}};
    std::map<std::string, Term> feeds;
    for (const auto& [role, term] : usual) {
      const std::string name = decoder_.text("inputs." + role).value_or(role);
      if (const auto type = type_of(name)) feeds[name] = cast(*type, unsqueeze(term, 0));
    }
    return feeds;
  }

  const Config& config_;
  Config decoder_;
  onnx::ModelProto model_;
  std::vector<std::pair<std::string, std::string>> caches_;  ///< Each input with its output.
};

}  // namespace

Graph import_genai(const std::string& folder, const ImportOptions& options) {
  const Config config = read_config(folder, genai_config);
  const std::string name = config.text("model.decoder.filename").value_or("");
  if (name.empty()) throw Unsupported(std::string(genai_config) + " names no file for the decoder");
  return read_in(folder, name, [&](const Array& bytes) {
    if (const std::string impostor = describe_impostor(bytes_text(bytes)); !impostor.empty())
      throw InvalidModel("it " + impostor);
    const auto file = std::make_shared<const Array>(bytes);
    return Wrapper(config, onnx::parse_model({bytes_text(*file), file, folder + '/' + name}))
        .build(options);
  });
}

}  // namespace tw::language
