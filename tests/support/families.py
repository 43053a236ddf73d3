"""Tiny configurations of architectures other than Llama, grouped by the path that `hf:` takes for them.

`models.save_tiny` adds each one to a common shape. A setting of `...` removes that setting from the shape.
"""

_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_WINDOW = {"sliding_window": 30, "layer_types": ["sliding_attention", "full_attention"]}
_UNTIED = {"tie_word_embeddings": False}  # Else a Gemma with random weights only repeats its last token.
_LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SHORT_CONTEXT = 120
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": SHORT_CONTEXT,
    "short_factor": [1.0] * 8,
    "long_factor": [2.0 + n for n in range(8)],
}

TUNED = {
    "mistral3": {"text_config": {"model_type": "mistral", "sliding_window": 30}, "vision_config": _VISION},
}
SHARED_ATTENTION = {
    "cohere2": _WINDOW | _UNTIED | {"head_dim": ...},
    "deepseek_v3": {
        "head_dim": ...,
        "num_key_value_heads": 4,
        "kv_lora_rank": 16,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "n_group": 1,
        "topk_group": 1,
    },
    "exaone4": _WINDOW,
    "gemma2": _WINDOW | _UNTIED | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16},
    "gemma3": {"text_config": _WINDOW | _UNTIED, "vision_config": _VISION, **_UNTIED},
    "gemma3_text": _WINDOW | _UNTIED,
    "gemma4_text": {  # Its layers have heads of two sizes, and the last two read the keys of the first.
        **_WINDOW,
        **_UNTIED,
        "num_hidden_layers": 4,
        "layer_types": 2 * _WINDOW["layer_types"],
        "num_kv_shared_layers": 2,
        "global_head_dim": 32,
        "vocab_size_per_layer_input": 400,
        "hidden_size_per_layer_input": 8,
    },
    "glm4": {},
    "gpt2": {},
    "gpt_neox": {},
    "gpt_oss": _WINDOW | _LOCAL_EXPERTS,
    "granite": {"attention_multiplier": 0.3, "logits_scaling": 2.0},
    "llama-dynamic": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}},
    "mixtral": _LOCAL_EXPERTS | {"sliding_window": 30},
    "olmo2": {},
    "olmo3": _WINDOW,
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "phi": {},
    "phi3": {"sliding_window": 30},
    "phi3-longrope": {"original_max_position_embeddings": SHORT_CONTEXT, "rope_parameters": _LONG_ROPE},
    "qwen3_moe": _EXPERTS,
    "qwen3_vl": {
        "text_config": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}},
        "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2},
    },
    "smollm3": {"no_rope_layers": [1, 0]},
    "starcoder2": {"sliding_window": 30},
}
FORKED_STATE = {
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA2 | {"mamba_d_ssm": 128},
    "granitemoehybrid": _MAMBA2 | _LOCAL_EXPERTS | {"layer_types": ["mamba", "attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "nemotron_h": {
        "num_hidden_layers": ...,
        "layers_block_type": ["mamba", "mlp", "attention", "mamba"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 2,
        "chunk_size": 16,
    },
    "qwen3_5": {
        "text_config": _LINEAR,
        "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2},
    },
    "qwen3_5_text": _LINEAR,
    "qwen3_next": _LINEAR | _EXPERTS | {"shared_expert_intermediate_size": 32},
}
COPIED_CACHE = {
    "bloom": {},
    "llama4_text": _LOCAL_EXPERTS | {"attention_chunk_size": 40, "intermediate_size_mlp": 128},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16},
}
STEPWISE = {
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4, "use_mamba_kernels": False},
    "mamba": {},
}
NO_SHARING = {"openai-gpt": {}}

PATHS = {
    "tuned attention": TUNED,
    "shared attention": SHARED_ATTENTION,
    "forked state": FORKED_STATE,
    "copied cache": COPIED_CACHE,
    "copied cache, stepwise": STEPWISE,
    "none": NO_SHARING,
}


def _model_type(name):
    """Return the architecture of a name, in which a hyphen begins the name of a variant."""
    if name == "openai-gpt":
        return name
    return name.partition("-")[0]


PATH_OF = {name: path for path, shapes in PATHS.items() for name in shapes}
FAMILIES = {name: {"model_type": _model_type(name), **PATHS[path][name]} for name, path in PATH_OF.items()}
