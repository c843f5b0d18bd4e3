#include "import/language/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "import/composites.h"
#include "import/language/interface.h"
#include "import/language/parameters.h"
#include "import/language/rotary.h"
#include "import/transformer.h"
#include "ops/ops.h"
#include "ops/products.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

using Activation = Term (*)(const Term&);

Activation activation_named(const std::string& name) {
  if (name == "silu" || name == "swish") return [](const Term& x) { return x * sigmoid(x); };
  if (name == "gelu_pytorch_tanh" || name == "gelu_new" || name == "gelu_fast")
    return [](const Term& x) { return gelu(x, true); };
  if (name == "gelu") return [](const Term& x) { return gelu(x, false); };
  if (name == "relu") return relu;
  throw Unsupported(fmt::format("the activation {} is not supported", quote(name)));
}

/// A model's one pass over some new tokens.
class Decoder {
 public:
  Decoder(const Checkpoint& model, const ImportOptions& options)
      : model_(model), interface_(composer_, declare_caches(), model.context_length(), options) {
    if (config_.flag("use_bidirectional_attention"))
      throw Unsupported(config_.label("use_bidirectional_attention") + " is not supported");
    if (heads_ % key_heads_ != 0) {
      throw InvalidModel(
          fmt::format("{} heads cannot share {} heads of keys and values", heads_, key_heads_));
    }
    if (head_size_ % 2 != 0 && !family_.classic)
      throw InvalidModel(fmt::format("a head of {} elements cannot rotate in pairs", head_size_));
  }

  Graph build() {
    const std::int64_t vocabulary = config_.count("vocab_size", weights_.rows_of("token_embd"));
    const Term tokens = interface_.tokens(vocabulary);
    const Term table = weights_.tensor("token_embd", {vocabulary, width_});
    Term x = embed(table, tokens);
    for (layer_ = 0; layer_ < layers_; ++layer_) x = add_layer(x);
    weights_.enter({});
    const Term result = logits(x, table);
    weights_.check_all_used();
    return interface_.finish(result);
  }

 private:
  /// A setting of a feature that not every family has, or 0.
  double feature(std::string_view key) const {
    return family_.has(key) && config_.flag(key) ? config_.positive(key) : 0;
  }

  /// The layer's entry in a list that has one for each, if there is such a list.
  template <class T>
  std::optional<T> of_layer(const std::vector<T>& list, std::string_view key) const {
    if (list.empty()) return std::nullopt;
    if (std::ssize(list) >= layers_) return list[layer_];
    throw InvalidModel(
        fmt::format("{} lists {} of {} layers", config_.label(key), list.size(), layers_));
  }

  bool rotates() const {
    if (!family_.has("no_rope_layer_interval")) return !family_.classic;
    const auto listed = of_layer(config_.numbers("no_rope_layers"), "no_rope_layers");
    return listed ? *listed != 0 : (layer_ + 1) % config_.count("no_rope_layer_interval") != 0;
  }

  bool is_sliding() const {
    if (family_.has("use_sliding_window") && !config_.flag("use_sliding_window")) return false;
    if (!family_.has("layer_types")) return true;
    if (const auto kind = of_layer(config_.texts("layer_types"), "layer_types")) {
      if (kind == "sliding_attention" || kind == "full_attention") return kind != "full_attention";
      throw Unsupported(fmt::format("the layer type {} is not supported", quote(*kind)));
    }
    if (family_.has("sliding_window_pattern"))
      return (layer_ + 1) % config_.count("sliding_window_pattern") != 0;
    if (family_.has("max_window_layers")) return layer_ >= config_.number("max_window_layers");
    return !rotates();
  }

  bool has_experts() const {
    if (feature("num_experts") == 0) return false;
    if (model_.is_gguf) return weights_.has("ffn_gate_inp");
    return std::ranges::count(config_.numbers("mlp_only_layers"), layer_) == 0 &&
           (layer_ + 1) % config_.count("decoder_sparse_step", 1) == 0;
  }

  std::vector<DeclaredInput> declare_caches() const {
    if (layers_ > std::ssize(model_.tensors)) {
      throw InvalidModel(fmt::format("{} is {}, but there are only {} tensors",
                                     config_.label("num_hidden_layers"), layers_,
                                     model_.tensors.size()));
    }
    std::vector<DeclaredInput> caches;
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      for (const char* kind : {"keys", "values"}) {
        caches.push_back({fmt::format("{}.{}", kind, layer), DType::Float16,
                          std::vector<Dim>{"past", key_heads_, head_size_}});
      }
    }
    return caches;
  }

  Term embed(const Term& table, const Term& tokens) {
    Term x = gather(table, tokens, 0);
    if (family_.sandwich) x = x * std::sqrt(width_);
    if (!family_.classic) return x;
    const Term places = weights_.tensor("position_embd", {model_.context_length(), width_});
    return x + gather(places, interface_.positions(), 0);
  }

  Term norm(const Term& x, std::string_view role) {
    const Ints shape{as_integer(x.size(-1)).value()};
    Term gain = weights_.tensor(role, shape);
    if (family_.sandwich && !model_.is_gguf) gain = gain + 1;
    const Attrs attrs{{"axes", Ints{x.rank() - 1}},
                      {"epsilon", config_.positive("rms_norm_eps")},
                      {"center", family_.classic ? 1 : 0}};
    const Term y = composer_.apply("normalize", {x}, attrs) * gain;
    return family_.classic ? y + weights_.tensor(role, shape, ".bias") : y;
  }

  Term project(const Term& x, const Projection& part) { return weights_.project(x, {&part, 1})[0]; }

  Term add_layer(Term x) {
    weights_.enter(layer_);
    Term branch = attend(norm(x, "attn_norm"));
    if (layer_ + 1 == layers_) {
      composer_.set_source("wanted");
      for (Term* rows : {&x, &branch}) *rows = gather(*rows, interface_.input("wanted"), 0);
    }
    branch = project(branch, {"attn_output", width_, biased("attention_bias")});
    x = x + (family_.sandwich ? norm(branch, "post_attention_norm") : branch);
    branch = norm(x, "ffn_norm");
    branch = has_experts() ? mix_experts(branch) : feed_forward(branch);
    return x + (family_.sandwich ? norm(branch, "post_ffw_norm") : branch);
  }

  bool biased(std::string_view key) const { return family_.classic || feature(key) != 0; }

  /// Each as [tokens, heads, head size].
  Terms queries_keys_and_values(const Term& x) {
    const std::int64_t queries = heads_ * head_size_;
    const std::int64_t keys = key_heads_ * head_size_;
    const bool bias = family_.biased_qkv || biased("attention_bias");
    const std::array<Projection, 3> apart{{{"attn_q", queries, bias, heads_},
                                           {"attn_k", keys, bias, key_heads_},
                                           {"attn_v", keys, bias}}};
    Terms parts =
        family_.interleaves || !(family_.classic || weights_.has("attn_qkv"))
            ? weights_.project(x, apart)
            : cut(project(x, {"attn_qkv", queries + 2 * keys, bias}), -1, {queries, keys, keys});
    for (Term& part : parts)
      part = reshape(part, {x.size(0), part.size(1) / head_size_, head_size_});
    return parts;
  }

  Term rotate(const Term& x) {
    const bool is_local = family_.has("rope_local_base_freq") && is_sliding();
    if (!tables_.contains(is_local)) {
      composer_.set_source("rotary");
      tables_[is_local] =
          rotary_tables(model_, head_size_, is_local, interface_.positions(), interface_.length());
    }
    composer_.set_source(fmt::format("attention.{}", layer_));
    return rotate_pairs(x, tables_[is_local].cosines, tables_[is_local].sines, false);
  }

  /// Appends rows to the layer's keys or values, and gives them all.
  Term remember(std::string_view kind, const Term& rows) {
    const std::string name = fmt::format("{}.{}", kind, layer_);
    const Term halves = composer_.apply("cast", {rows}, {{"dtype", DType::Float16}});
    const Term all = concat({interface_.input(name), halves}, 0);
    interface_.set_next(name, all);
    return all;
  }

  double score_scale() const {
    const double scalar = feature("query_pre_attn_scalar");
    double scale = 1 / std::sqrt(scalar != 0 ? scalar : static_cast<double>(head_size_));
    if (family_.has("scale_attn_weights") && !config_.flag("scale_attn_weights")) scale = 1;
    return feature("scale_attn_by_inverse_layer_idx") != 0 ? scale / static_cast<double>(layer_ + 1)
                                                           : scale;
  }

  Term attend(const Term& x) {
    Terms parts = queries_keys_and_values(x);
    for (const int i : {0, 1}) {
      if (family_.head_norms) parts[i] = norm(parts[i], i == 0 ? "attn_q_norm" : "attn_k_norm");
      if (rotates()) parts[i] = rotate(parts[i]);
    }
    composer_.set_source(fmt::format("attention.{}", layer_));
    parts[1] = remember("keys", parts[1]);
    parts[2] = remember("values", parts[2]);
    for (Term& part : parts) part = unsqueeze(transpose(part, {1, 0, 2}), 0);
    const bool has_window = feature("sliding_window") != 0 && is_sliding();
    const AttentionOptions options{.scale = score_scale(),
                                   .softcap = feature("attn_logit_softcapping"),
                                   .causal = true,
                                   .window = has_window ? config_.count("sliding_window") : 0};
    return squeeze(from_heads(attention(parts[0], parts[1], parts[2], options)), 0);
  }

  Term feed_forward(const Term& x) {
    const bool bias = biased("mlp_bias");
    Term hidden;
    if (family_.classic) {
      hidden =
          activate_(project(x, {"ffn_up", config_.count("intermediate_size", 4 * width_), bias}));
    } else {
      const std::int64_t size = config_.count("intermediate_size");
      const bool is_joined = !weights_.has("ffn_gate") && weights_.rows_of("ffn_up") == 2 * size;
      const Terms parts =
          is_joined ? cut(project(x, {"ffn_up", 2 * size, bias}), -1, {size, size})
                    : weights_.project(x, {{{"ffn_gate", size, bias}, {"ffn_up", size, bias}}});
      hidden = activate_(parts[0]) * parts[1];
    }
    return project(hidden, {"ffn_down", width_, bias});
  }

  /// The shares of each token's experts, and their numbers.
  Terms route(const Term& x, std::int64_t experts) {
    const std::int64_t used = config_.count("num_experts_per_tok");
    if (used > experts)
      throw InvalidModel(fmt::format("a token cannot use {} of {} experts", used, experts));
    // As a sum and no product, the router is never rounded, which could change its choice.
    const Term router = weights_.tensor("ffn_gate_inp", {experts, width_});
    const Term scores = squeeze(reduce("sum", unsqueeze(x, 1) * router, {2}), 2);
    Terms best =
        composer_.apply(find_op("top_k"), {softmax(scores, 1)}, {{"k", Exprs{used}}, {"axis", 1}});
    if (config_.flag("norm_topk_prob")) best[0] = best[0] / reduce("sum", best[0], {1});
    return best;
  }

  Term mix_experts(const Term& x) {
    const std::int64_t experts = config_.count("num_experts");
    const std::int64_t size = config_.count(
        config_.number("moe_intermediate_size") ? "moe_intermediate_size" : "intermediate_size");
    const Terms best = route(x, experts);
    const auto project = [&](const Term& rows, const std::vector<Projection>& parts) {
      return weights_.project(rows, parts, best[1], experts);
    };
    const Term rows = reshape(x, {x.size(0), 1, 1, width_});
    const Terms parts =
        weights_.has("ffn_gate_up_exps")
            ? cut(project(rows, {{"ffn_gate_up_exps", 2 * size}})[0], -1, {size, size})
            : project(rows, {{"ffn_gate_exps", size}, {"ffn_up_exps", size}});
    const Term results = project(activate_(parts[0]) * parts[1], {{"ffn_down_exps", width_}})[0];
    return squeeze(reduce("sum", squeeze(results, 2) * unsqueeze(best[0], 2), {1}), 1);
  }

  Term logits(const Term& x, const Term& embeddings) {
    const Term rows = norm(x, "output_norm");
    const Ints shape = as_integers(embeddings.shape()).value();
    const bool is_tied = weights_.has("output") ? weights_.is_copy("token_embd", "output")
                                                : config_.flag("tie_word_embeddings");
    composer_.set_source("output");
    const Term table = is_tied ? embeddings : weights_.tensor("output", shape);
    Term y = composer_.apply(rounding_matmul(), {rows, transpose(table, {1, 0})})[0];
    if (model_.is_gguf && weights_.has("output", ".bias"))
      y = y + weights_.tensor("output", {shape[0]}, ".bias");
    const double cap = feature("final_logit_softcapping");
    return cap == 0 ? y : tanh(y * (1 / cap)) * cap;
  }

  const Checkpoint& model_;
  const Family& family_ = *model_.family;
  const Config& config_ = model_.config;
  const std::int64_t layers_ = config_.count("num_hidden_layers");
  const std::int64_t width_ = config_.count("hidden_size");
  const std::int64_t heads_ = config_.count("num_attention_heads");
  const std::int64_t key_heads_ = config_.count("num_key_value_heads", heads_);
  const std::int64_t head_size_ = config_.count("head_dim", width_ / heads_);
  const Activation activate_ = activation_named(config_.text("hidden_act").value_or("null"));

  Composer composer_;
  Interface interface_;
  Parameters weights_{model_, composer_};
  std::map<bool, RotaryTables> tables_;  ///< Of the global layers, and of the local ones.
  std::int64_t layer_ = 0;
};

}  // namespace

Graph import_model(const Checkpoint& model, const ImportOptions& options) {
  return Decoder(model, options).build();
}

}  // namespace tw::language
