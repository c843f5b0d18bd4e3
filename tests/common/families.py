"""Settings for a tiny model of each family, with the features that set it apart."""

SHORT = {"original_max_position_embeddings": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.1, "high_freq_factor": 1.0}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0, 1.5, 2.0, 2.5],
    "long_factor": [2.0, 4.0, 6.0, 9.0],
}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 4}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3 | SHORT, "attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "mixtral": {"num_local_experts": 4, "num_hidden_layers": 1},
    "smollm3": {"num_hidden_layers": 4},
    "qwen2": {"rope_parameters": {"rope_type": "yarn", "factor": 8.0, "rope_theta": 1e2} | SHORT},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "qwen3_moe": {
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "mlp_only_layers": [1],
    },
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE},
    "phi3": {"rope_parameters": LONGROPE, "sliding_window": 6} | SHORT,
    "gpt2": {},
}
