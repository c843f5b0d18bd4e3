#include "import/language/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "import/language/folder.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::language {
namespace {

[[noreturn]] void refuse_family(std::string_view name, std::string_view Family::* column) {
  std::set<std::string_view> known;
  for (const Family& family : all_families()) known.insert(family.*column);
  throw Unsupported(fmt::format("the model family {} is not supported; those that are: {}",
                                quote(name),
                                join(std::vector<std::string>(known.begin(), known.end()))));
}

void complete(Config& config, const Family& family) {
  config.fill_from(family.defaults);
  for (const auto& [ours, theirs] : family.keys) config.alias(std::string(ours), theirs);
}

/// A number of GGUF, whose key follows the architecture's name.
struct Key {
  const char* setting;
  const char* name;
  bool has_default = false;  ///< Whether the family's applies, if the file has no such key.
};

constexpr auto gguf_keys = std::to_array<Key>({
    {"num_hidden_layers", "block_count"},
    {"max_position_embeddings", "context_length"},
    {"vocab_size", "vocab_size"},
    {"hidden_size", "embedding_length"},
    {"intermediate_size", "feed_forward_length"},
    {"num_attention_heads", "attention.head_count"},
    {"num_key_value_heads", "attention.head_count_kv"},
    {"head_dim", "attention.key_length"},
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon"},
    {"rms_norm_eps", "attention.layer_norm_epsilon", true},
    {"sliding_window", "attention.sliding_window", true},
    {"attn_logit_softcapping", "attn_logit_softcapping", true},
    {"final_logit_softcapping", "final_logit_softcapping", true},
    {"num_experts", "expert_count"},
    {"num_experts_per_tok", "expert_used_count"},
    {"moe_intermediate_size", "expert_feed_forward_length"},
    {"rotary_dim", "rope.dimension_count"},
    {"rope_theta", "rope.freq_base", true},
    {"rope_local_base_freq", "rope.freq_base_swa", true},
    {"rope_scaling.factor", "rope.scaling.factor"},
    {"rope_scaling.factor", "rope.scale_linear", true},
    {"rope_scaling.attention_factor", "rope.scaling.attn_factor"},
    {"rope_scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"rope_scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"original_max_position_embeddings", "rope.scaling.original_context_length"},
});

const Family& family_of(const Gguf& file) {
  const std::optional<std::string_view> name = file.text("general.architecture");
  if (!name) throw InvalidModel("the key \"general.architecture\" is missing");
  const Family* found = nullptr;
  for (const Family& family : all_families()) {
    if (family.architecture != *name) continue;
    if (family.marker.empty() || file.integer(fmt::format("{}.{}", *name, family.marker)) > 0)
      found = &family;
  }
  if (found == nullptr) refuse_family(*name, &Family::architecture);
  return *found;
}

/// Makes a setting of a tensor of factors, if there is one.
bool take_factors(Checkpoint& model, const std::string& tensor, const std::string& key) {
  const auto found = model.tensors.extract(tensor);
  if (!found) return false;
  if (found.mapped().type->element != DType::Float32)
    throw InvalidModel(fmt::format("the tensor {} must be F32", quote(tensor)));
  const Array factors = stored_rows(found.mapped());
  model.config.set(key, Reals(factors.data<float>(), factors.data<float>() + factors.size()),
                   tensor);
  return true;
}

void read_rotary(const Gguf& file, const std::string& prefix, Checkpoint& model) {
  Config& config = model.config;
  const std::string key = prefix + "rope.scaling.type";
  const double factor = config.number("rope_scaling.factor").value_or(0);
  std::string kind(file.text(key).value_or(factor == 0 ? "none" : "linear"));
  if (kind == "none") kind = "default";
  take_factors(model, "rope_freqs.weight", "rope_scaling.divisors");
  for (const std::string length : {"short", "long"}) {
    if (take_factors(model, "rope_factors_" + length + ".weight",
                     "rope_scaling." + length + "_factor")) {
      kind = "longrope";
    }
  }
  config.set("rope_scaling.rope_type", kind, key);
  if (kind != "yarn") return;
  // Here `attn_factor` comes on top of yarn's own.
  const double own = file.number(prefix + "rope.scaling.yarn_attn_factor")
                         .value_or(1 + 0.1 * std::log(std::max(factor, 1.0)));
  config.set("rope_scaling.attention_factor",
             own * config.number("rope_scaling.attention_factor").value_or(1));
}

/// The key holds the period of the global layers, or a flag for each layer that has the window.
void read_window_pattern(const Gguf& file, const std::string& key, Config& config) {
  const Ints pattern = file.integers(key);
  if (pattern.size() == 1)
    config.set("sliding_window_pattern", static_cast<double>(pattern[0]), key);
  if (pattern.size() <= 1) return;
  Config::Texts kinds;
  for (const std::int64_t flag : pattern)
    kinds.emplace_back(flag != 0 ? "sliding_attention" : "full_attention");
  config.set("layer_types", kinds, key);
}

/// No key holds Gemma's scale of the scores. It is the usual one, except in the two 27B models.
void add_score_scale(Checkpoint& model) {
  Config& config = model.config;
  const std::int64_t layers = model.family->architecture == "gemma2" ? 46 : 62;
  Config::Setting scalar;
  if (config.count("num_hidden_layers") == layers)
    scalar = config.positive("hidden_size") / config.positive("num_attention_heads");
  config.set("query_pre_attn_scalar", scalar);
}

}  // namespace

Checkpoint read_checkpoint(const Gguf& file) {
  Checkpoint model{.family = &family_of(file), .tensors = file.tensors(), .is_gguf = true};
  const std::string prefix = std::string(model.family->architecture) + '.';
  for (const auto& [setting, name, has_default] : gguf_keys) {
    if (const std::optional<double> value = file.number(prefix + name)) {
      model.config.set(setting, *value, prefix + name);
    } else if (!has_default) {
      model.config.set(setting, Config::Null(), prefix + name);
    }
  }
  model.config.fill_from({{"tie_word_embeddings", 1.}, {"norm_topk_prob", 1.}});
  read_rotary(file, prefix, model);
  read_window_pattern(file, prefix + "attention.sliding_window_pattern", model.config);
  if (model.family->has("query_pre_attn_scalar")) add_score_scale(model);
  complete(model.config, *model.family);
  return model;
}

Checkpoint read_checkpoint(const std::string& folder) {
  Config config = read_config(folder, "config.json");
  if (config.section("quantization_config").lists("quant_method")) {
    throw Unsupported(fmt::format(
        "its weights are quantized by {}, which is not supported; use the original or a GGUF file",
        quote(config.text("quantization_config.quant_method").value_or(""))));
  }
  std::optional<std::string> name = config.text("model_type");
  if (!name) throw InvalidModel("config.json has no \"model_type\"");
  if (name == "gemma3") {
    name = "gemma3_text";
    config = config.section("text_config");
  }
  const auto family = std::ranges::find(all_families(), *name, &Family::model_type);
  if (family == all_families().end()) refuse_family(*name, &Family::model_type);
  complete(config, *family);
  return {&*family, std::move(config), read_tensors(folder)};
}

}  // namespace tw::language
