#include "import/language/families.h"

namespace tw::language {
namespace {

constexpr Config::Null none;

const Names& llama_tensors() {
  static const Names names{{"token_embd", "embed_tokens"},
                           {"output_norm", "norm"},
                           {"output", "lm_head"},
                           {"blk", "layers"},
                           {"attn_norm", "input_layernorm"},
                           {"attn_q", "self_attn.q_proj"},
                           {"attn_k", "self_attn.k_proj"},
                           {"attn_v", "self_attn.v_proj"},
                           {"attn_qkv", "self_attn.qkv_proj"},
                           {"attn_q_norm", "self_attn.q_norm"},
                           {"attn_k_norm", "self_attn.k_norm"},
                           {"attn_output", "self_attn.o_proj"},
                           {"ffn_norm", "post_attention_layernorm"},
                           {"ffn_gate", "mlp.gate_proj"},
                           {"ffn_up", "mlp.up_proj"},
                           {"ffn_down", "mlp.down_proj"},
                           {"ffn_gate_inp", "mlp.gate"},
                           {"ffn_gate_exps", "mlp.experts.{}.gate_proj"},
                           {"ffn_up_exps", "mlp.experts.{}.up_proj"},
                           {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
                           {"ffn_down_exps", "mlp.experts.{}.down_proj"},
                           {"ffn_down_exps", "mlp.experts.down_proj"}};
  return names;
}

std::vector<Family> make_families() {
  const Names gemma_keys{{"hidden_act", "hidden_activation"}};
  const Names gemma_tensors{{"post_attention_norm", "post_attention_layernorm"},
                            {"ffn_norm", "pre_feedforward_layernorm"},
                            {"post_ffw_norm", "post_feedforward_layernorm"}};
  const Names expert_keys{{"num_experts", "num_local_experts"}};
  // clang-format off
  std::vector<Family> families{
      {.model_type = "llama", .architecture = "llama",
       .defaults = {{"max_position_embeddings", 2048.}, {"attention_bias", 0.}, {"mlp_bias", 0.}},
       .interleaves = true},
      {.model_type = "mistral", .architecture = "llama", .marker = "attention.sliding_window",
       .defaults = {{"max_position_embeddings", 131072.}, {"num_key_value_heads", 8.},
                    {"sliding_window", 4096.}},
       .interleaves = true},
      {.model_type = "mixtral", .architecture = "llama", .marker = "expert_count",
       .defaults = {{"max_position_embeddings", 131072.}, {"num_key_value_heads", 8.},
                    {"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}, {"sliding_window", none},
                    {"num_experts", 8.}, {"num_experts_per_tok", 2.}, {"norm_topk_prob", 1.}},
       .keys = expert_keys,
       .tensors = {{"ffn_gate_inp", "block_sparse_moe.gate"},
                   {"ffn_gate_exps", "block_sparse_moe.experts.{}.w1"},
                   {"ffn_up_exps", "block_sparse_moe.experts.{}.w3"},
                   {"ffn_down_exps", "block_sparse_moe.experts.{}.w2"}},
       .interleaves = true},
      {.model_type = "smollm3", .architecture = "smollm3",
       .defaults = {{"num_key_value_heads", 4.}, {"rope_theta", 2e6}, {"tie_word_embeddings", 1.},
                    {"attention_bias", 0.}, {"mlp_bias", 0.}, {"no_rope_layer_interval", 4.},
                    {"use_sliding_window", 0.}, {"sliding_window", none}, {"layer_types", none}},
       .interleaves = true},
      {.model_type = "qwen2", .architecture = "qwen2",
       .defaults = {{"num_key_value_heads", 32.}, {"use_sliding_window", 0.},
                    {"sliding_window", 4096.}, {"max_window_layers", 28.}, {"layer_types", none}},
       .biased_qkv = true},
      {.model_type = "qwen3", .architecture = "qwen3",
       .defaults = {{"num_key_value_heads", 32.}, {"head_dim", 128.}, {"attention_bias", 0.},
                    {"use_sliding_window", 0.}, {"sliding_window", 4096.},
                    {"max_window_layers", 28.}, {"layer_types", none}},
       .head_norms = true},
      {.model_type = "qwen3_moe", .architecture = "qwen3moe",
       .defaults = {{"num_key_value_heads", 4.}, {"attention_bias", 0.},
                    {"use_sliding_window", 0.}, {"sliding_window", 4096.}, {"num_experts", 128.},
                    {"num_experts_per_tok", 8.}, {"moe_intermediate_size", 768.},
                    {"norm_topk_prob", 0.}},
       .keys = expert_keys, .head_norms = true},
      {.model_type = "gemma2", .architecture = "gemma2",
       .defaults = {{"max_position_embeddings", 8192.}, {"num_key_value_heads", 4.},
                    {"head_dim", 256.}, {"hidden_activation", "gelu_pytorch_tanh"},
                    {"tie_word_embeddings", 1.}, {"attention_bias", 0.},
                    {"query_pre_attn_scalar", 256.}, {"attn_logit_softcapping", 50.},
                    {"final_logit_softcapping", 30.}, {"sliding_window", 4096.},
                    {"sliding_window_pattern", 2.}, {"layer_types", none}},
       .keys = gemma_keys, .tensors = gemma_tensors, .sandwich = true},
      {.model_type = "gemma3_text", .architecture = "gemma3",
       .defaults = {{"vocab_size", 262208.}, {"hidden_size", 2304.}, {"intermediate_size", 9216.},
                    {"num_hidden_layers", 26.}, {"num_attention_heads", 8.},
                    {"max_position_embeddings", 131072.}, {"num_key_value_heads", 4.},
                    {"head_dim", 256.}, {"hidden_activation", "gelu_pytorch_tanh"},
                    {"tie_word_embeddings", 1.}, {"attention_bias", 0.},
                    {"query_pre_attn_scalar", 256.}, {"final_logit_softcapping", none},
                    {"rope_theta", 1e6}, {"rope_local_base_freq", 1e4}, {"sliding_window", 4096.},
                    {"sliding_window_pattern", 6.}, {"layer_types", none}},
       .keys = gemma_keys, .tensors = gemma_tensors, .head_norms = true, .sandwich = true},
      {.model_type = "phi3", .architecture = "phi3",
       .defaults = {{"max_position_embeddings", 4096.}, {"original_max_position_embeddings", 4096.},
                    {"rms_norm_eps", 1e-5}, {"partial_rotary_factor", 1.},
                    {"sliding_window", none}},
       .tensors = {{"ffn_up", "mlp.gate_up_proj"}}},
      {.model_type = "gpt2", .architecture = "gpt2",
       .defaults = {{"max_position_embeddings", 1024.}, {"rms_norm_eps", 1e-5},
                    {"activation_function", "gelu_new"}, {"tie_word_embeddings", 1.},
                    {"scale_attn_weights", 1.}, {"scale_attn_by_inverse_layer_idx", 0.}},
       .keys = {{"hidden_size", "n_embd"}, {"intermediate_size", "n_inner"},
                {"num_hidden_layers", "n_layer"}, {"num_attention_heads", "n_head"},
                {"max_position_embeddings", "n_positions"}, {"rms_norm_eps", "layer_norm_epsilon"},
                {"hidden_act", "activation_function"}},
       .tensors = {{"token_embd", "wte"}, {"position_embd", "wpe"}, {"output_norm", "ln_f"},
                   {"blk", "h"}, {"attn_norm", "ln_1"}, {"attn_qkv", "attn.c_attn"},
                   {"attn_output", "attn.c_proj"}, {"ffn_norm", "ln_2"}, {"ffn_up", "mlp.c_fc"},
                   {"ffn_down", "mlp.c_proj"}},
       .classic = true},
  };
  const Config common{{"max_position_embeddings", 32768.}, {"hidden_act", "silu"},
                      {"rms_norm_eps", 1e-6}, {"rope_theta", 1e4}};
  // clang-format on
  for (Family& family : families) family.defaults.fill_from(common);
  return families;
}

}  // namespace

const std::vector<Family>& all_families() {
  static const std::vector<Family> families = make_families();
  return families;
}

std::vector<std::string_view> checkpoint_names(const Family& family, std::string_view role) {
  std::vector<std::string_view> found;
  for (const Names* names : {&family.tensors, &llama_tensors()}) {
    for (const auto& [ours, theirs] : *names) {
      if (ours == role) found.push_back(theirs);
    }
  }
  return found;
}

}  // namespace tw::language
