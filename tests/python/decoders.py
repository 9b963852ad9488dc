"""Small seeded decoders of each family, and what transformers makes of them."""

import numpy as np
import torch
import transformers

VOCABULARY = 211
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 5000,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.5] * 6,
    "long_factor": [4.0] * 6,
}
FAMILIES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True, "use_sliding_window": True, **SLIDING},
    "qwen3": {"head_dim": 32},
    "mistral": {"sliding_window": 6},
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8, **SLIDING},
    "gemma3_text": {"head_dim": 24, "num_key_value_heads": 1, **SLIDING},
    "phi": {"partial_rotary_factor": 0.5},
    "phi3": {"sliding_window": 6, "rope_parameters": LONG_ROPE, "original_max_position_embeddings": 400},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "qwen3_moe": EXPERTS,
    "mixtral": {"num_local_experts": 4},
}


def seeded(family, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **{**SHAPE, **FAMILIES[family], **changes})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return model


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(2, VOCABULARY, length).tolist()


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].float().numpy()


def check_steps(answer, reference, tolerance=2e-4):
    """`reference` gives the logits after each of a list of tokens."""
    expected = reference(answer.prompt_tokens + answer.tokens[:-1])[len(answer.prompt_tokens) - 1 :]
    np.testing.assert_allclose(answer.logits, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    assert answer.tokens == np.argmax(answer.logits, axis=1).tolist()
