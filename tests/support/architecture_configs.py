"""Settings for a tiny model of each architecture in mlx-lm."""

WIDTH, LAYERS, HEADS, HEAD, WINDOW, CONTEXT = 64, 4, 4, 32, 6, 256
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"


def _all(value, spellings):
    return dict.fromkeys(spellings.split(), value)


# Each setting under all its spellings: an architecture ignores the keys that it does not know.
SHARED = {
    **_all(96, "vocab_size num_vocab vocab_size_per_layer_input embedding_size"),
    **_all(WIDTH, "hidden_size hidden_dim d_model n_embd model_dim block_dim"),
    **_all(LAYERS, "num_hidden_layers num_layers n_layer n_layers num_transformer_layers"),
    **_all(128, "intermediate_size intermediate_size_mlp dense_intermediate_size n_inner"),
    **_all(128, "ffn_hidden_size ff_intermediate_size mlp_hidden_size"),
    **_all(1e-5, "rms_norm_eps layer_norm_eps layer_norm_epsilon layernorm_epsilon norm_eps"),
    **_all(False, "tie_word_embeddings attention_bias mlp_bias use_bias mamba_proj_bias"),
    **_all(1.0, "embedding_multiplier residual_multiplier logits_scaling logit_scale"),
    **_all(1.0, "scale_emb scale_depth output_multiplier lm_head_multiplier"),
    **_all(30.0, "final_logit_softcapping logits_soft_cap"),
    # Attention
    **_all(HEADS, "num_attention_heads num_heads n_head n_heads swa_num_attention_heads"),
    **_all(2, "num_key_value_heads num_kv_heads n_kv_heads swa_num_key_value_heads"),
    **_all(HEAD, "head_dim v_head_dim swa_head_dim swa_v_head_dim hidden_size_per_head"),
    **_all(HEAD, "query_pre_attn_scalar kv_lora_rank q_lora_rank o_lora_rank index_head_dim"),
    **_all(HEAD, "qk_nope_head_dim qk_rope_head_dim"),
    **_all(WINDOW, "sliding_window sliding_window_size attention_window_size loop_window_size"),
    **_all(WINDOW, "attention_chunk_size index_topk"),
    "layer_types": [SLIDING, FULL] * 2,
    "sliding_window_pattern": 2,
    "index_n_heads": 16,  # With few heads, many scores are exactly zero and top-k is a tie.
    "attention_multiplier": 0.25,
    "use_qk_norm": True,
    # Positions
    **_all(CONTEXT, "max_position_embeddings n_positions n_ctx block_size model_max_length"),
    **_all(1e4, "rope_theta swa_rope_theta rope_local_base_freq rotary_emb_base"),
    **_all(0.5, "partial_rotary_factor rotary_pct"),
    "rotary_dim": 8,
    "rope_scaling": None,
    # Experts
    **_all(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_all(2, "num_experts_per_tok num_experts_per_token top_k_experts moe_topk moe_top_k moe_k"),
    **_all(1, "n_shared_experts num_shared_experts num_shared_expert moe_num_shared_experts"),
    **_all(32, "moe_intermediate_size expert_ffn_hidden_size shared_intermediate_size"),
    **_all(32, "shared_expert_intermediate_size moe_shared_expert_intermediate_size"),
    **_all(1, "first_k_dense_replace num_dense_layers moe_layer_start_index"),
    **_all(1, "n_group topk_group moe_layer_freq decoder_sparse_step"),
    "mlp_only_layers": [0],
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "scoring_func": "sigmoid",
    "topk_method": "noaux_tc",
    # Recurrent layers
    **_all(4, "conv_kernel mamba_d_conv linear_conv_kernel_dim conv1d_width conv_L_cache"),
    **_all(True, "use_conv_bias mamba_conv_bias conv_bias"),
    **_all(32, "state_size ssm_state_size mamba_d_state time_step_rank mamba_dt_rank"),
    **_all(4, "mamba_n_heads mamba_num_heads linear_num_value_heads"),
    **_all(HEAD, "mamba_d_head mamba_head_dim linear_key_head_dim linear_value_head_dim"),
    **_all(2, "n_groups mamba_n_groups mamba_expand linear_num_key_heads"),
    **_all(2, "full_attention_interval layer_group_size group_norm_size"),
    "linear_attn_config": {
        "kda_layers": [1, 3],
        "num_heads": 2,
        "head_dim": HEAD,
        "short_conv_kernel_size": 4,
    },
}

# These keep their text model's settings under "text_config". The value is that model's type.
WRAPPERS = {
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "gemma4": "gemma4_text",
    "kimi_k25": "deepseek_v3",
    "kimi_k3": "kimi_linear",
    "kimi_vl": "deepseek_v3",
    "lfm2-vl": "lfm2",
    "llama4": "llama4_text",
    "minimax_m3_vl": "minimax_m3",
    "mistral3": "ministral3",
    "muse_spark": "muse_spark_text",
    "pixtral": "llama",
    "prism_hadamard_qwen35": "qwen3_5_text",
    "qwen2_vl": "qwen2",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
}

ROPE = {"rope_type": "default", "rope_theta": 1e4}
ROPE_BY_LAYER = {"rope_parameters": {SLIDING: ROPE, FULL: ROPE | {"rope_theta": 1e5}}}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "type": "longrope",
    "original_max_position_embeddings": 8,
    "short_factor": [1.0] * 8,
    "long_factor": [1.0 + i for i in range(8)],
}
DYNAMIC_NTK = {
    "rope_scaling": {"type": "dynamic", "factor": 4.0},
    "max_position_embeddings": 8,
}
QUERY_SCALING = {
    "rope_parameters": ROPE | {"llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 8}
}
NO_WINDOW = {"layer_types": None, "sliding_window": None}
UNGROUPED = {"num_key_value_heads": HEADS}
CONVOLUTIONS = {
    "layer_types": ["conv", FULL] * 2,
    "block_multiple_of": 32,
    "block_ffn_dim_multiplier": 1.0,
    "block_auto_adjust_ff_dim": False,
    "use_expert_bias": True,
}
LONGCAT = {
    "num_layers": 2,
    "attention_method": "MLA",
    "zero_expert_type": "identity",
    "zero_expert_num": 2,
    "mla_scale_q_lora": True,
    "mla_scale_kv_lora": True,
    "ngram_vocab_size_ratio": 2,
    "emb_neighbor_num": 3,
    "emb_split_num": 1,
}
GEMMA4 = {"global_head_dim": 64, "hidden_size_per_layer_input": 32, "num_kv_shared_layers": 0}
DENSE = {"num_experts": 0}

# What an architecture, or a wrapper's text model, needs beyond SHARED.
OVERRIDES = {
    "afm7": {"num_kv_reuse_layers": 2, "hidden_dim_scale_factor": 2.0},
    "apertus": {"post_norm": False, "qk_norm": True},
    "baichuan_m1": {"sliding_window_layers": [0, 2], "conv_window": 2},
    "bailing_moe_v3": {"n_group": 2},
    "cohere2": {"head_dim": 16},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 1e4},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "deepseek_v2": {"rope_scaling": YARN, "topk_method": "greedy"},
    "deepseek_v41": {
        "head_dim": 64,
        "index_head_dim": 64,
        "o_groups": 2,
        "compress_ratios": [0, 2, 2, 1],
        "kv_source_layer_ids": [1, 3],
        "index_source_layer_ids": [1, 3],
        "index_topk": 4,
        "scoring_func": "sqrtsoftplus",
    },
    "exaone": {"head_dim": 16},
    "exaone4": {"sliding_window_pattern": "LG"},
    "exaone_moe": {"is_moe_layer": [False, True, True, True]},
    "falcon_h1": {"mamba_d_ssm": 128, "mamba_chunk_size": 8},
    "gear": {"layer_types": ["conv_mixer", SLIDING, "conv_mixer", FULL]},
    "gemma3n": {
        "num_kv_shared_layers": 2,
        "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
        "hidden_size_per_layer_input": 32,
        "altup_num_inputs": 4,
        "altup_coef_clip": 120.0,
        "altup_correct_scale": True,
        "altup_active_idx": 0,
        "laurel_rank": 32,
    },
    "gemma4": GEMMA4,
    "gemma4_text": GEMMA4,
    "glm_moe_dsa": {"rope_parameters": ROPE},
    "gpt2": UNGROUPED,
    "gpt_bigcode": {"num_key_value_heads": 1},
    "gpt_neox": UNGROUPED,
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan": {
        "use_mixed_mlp_moe": True,
        "use_cla": True,
        "cla_share_factor": 2,
        "rope_scaling": {"type": "dynamic", "factor": 1.0, "alpha": 10.0},
    },
    "jamba": {
        **_all(1, "attn_layer_offset expert_layer_offset"),
        **_all(2, "attn_layer_period expert_layer_period"),
    },
    "kimi_k3": {"attn_res_block_size": 2},
    "laguna": ROPE_BY_LAYER,
    "lfm2": CONVOLUTIONS,
    "lfm2-vl": CONVOLUTIONS,
    "lfm2_moe": CONVOLUTIONS,
    "llama": NO_WINDOW,
    "llama4": {"interleave_moe_layer_step": 2, "num_experts_per_tok": 1, "floor_scale": 8},
    "llama4_text": {"no_rope_layers": [1, 1, 1, 0]},
    "longcat_flash": LONGCAT,
    "longcat_flash_ngram": LONGCAT,
    "mamba2": {"time_step_limit": [0.0, 100.0]},
    "mellum": ROPE_BY_LAYER,
    "mimo_v2_flash": {
        "hybrid_layer_pattern": [0, 1, 1, 0],
        "moe_layer_freq": [0, 1, 1, 1],
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
    },
    "minicpm": {"dim_model_base": WIDTH},
    "minicpm3": {"dim_model_base": WIDTH, "qk_rope_head_dim": 16, "rope_scaling": LONGROPE},
    "minimax_m3_vl": {
        "moe_layer_freq": [0, 1, 1, 1],
        "layer_types": [FULL, "sparse_attention"] * 2,
        "index_n_heads": 2,
        "index_block_size": 4,
        "index_topk_blocks": 2,
    },
    "ministral3": QUERY_SCALING,
    "mistral3": QUERY_SCALING,
    "mistral4": QUERY_SCALING,
    "muse_spark": {
        "rope_parameters": ROPE,
        "layer_rope_theta": [1e4, 0] * 2,
        "post_norm_eps": 1e-8,
        "moe_hidden_size": 32,
        "num_shared_experts": 0,
    },
    "nanbeige": {"num_hidden_layers": 2, "num_loops": 2},
    "nemotron": {"hidden_act": "relu2"},
    "nemotron-nas": {
        "block_configs": [
            {"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 2.0}},
            {"attention": {"no_op": True}, "ffn": {"replace_with_linear": True}},
            {"attention": {"replace_with_linear": True}, "ffn": {"no_op": True}},
            {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 2.0}},
        ]
    },
    "nemotron_h": {"hybrid_override_pattern": "M*E-", "layer_types": None},
    "olmo_hybrid": {"layer_types": [LINEAR, FULL] * 2, "linear_allow_neg_eigval": True},
    "openelm": {
        "num_query_heads": [2, 2, 4, 4],
        "num_kv_heads": [1, 1, 2, 2],
        "ffn_multipliers": [1.0, 1.0, 2.0, 2.0],
        "ffn_dim_divisor": 32,
    },
    "phi3small": {
        "dense_attention_every_n_layers": 2,
        "gegelu_limit": 20.0,
        **_all(1.0, "mup_embedding_multiplier mup_width_multiplier"),
    },
    "pixtral": NO_WINDOW,
    "plamo": {"n_shared_head": 2},
    "prism_hadamard_qwen35": DENSE,
    "qwen": UNGROUPED | {"kv_channels": 16},
    "qwen3_5": DENSE,
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "rwkv7": _all(32, "a_low_rank_dim v_low_rank_dim gate_low_rank_dim decay_low_rank_dim"),
    "smollm3": NO_WINDOW,
    "spark2_5": ROPE_BY_LAYER,
    "stablelm": {"use_qkv_bias": True, "qk_layernorm": True},
    "step3p5": {"num_attention_groups": 2, "share_expert_dim": 32},
}

# What a wrapper needs beside "text_config".
OUTER = {
    "prism_hadamard_qwen35": {
        "tensor_namespace": "mlx-vlm-qwen3_5",
        "quantization": {"bits": 2, "group_size": 128, "mode": "affine"},
        "modules": [
            {
                "path": "model.layers.0.mlp.down_proj",
                "embedding": False,
                "dtype": "float16",
                "block": 0,
            }
        ],
    }
}

# Settings that change how a cache must behave: name -> (architecture, overrides).
VARIANTS = {
    "llama-sliding": ("llama", {"layer_types": [SLIDING, FULL] * 2, "sliding_window": WINDOW}),
    "llama-dynamic-ntk": ("llama", DYNAMIC_NTK),
    "phi3-longrope": (
        "phi3",
        {
            "rope_scaling": LONGROPE,
            "original_max_position_embeddings": 8,
            "partial_rotary_factor": 1.0,
        },
    ),
    "qwen2-yarn": ("qwen2", {"rope_scaling": YARN}),
    "gemma3n-unshared-kv": ("gemma3n", {"num_kv_shared_layers": 0}),
    "gemma4-shared-kv": ("gemma4", {"num_kv_shared_layers": 2}),
    "gemma4-experts": (
        "gemma4",
        {"enable_moe_block": True, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
}
