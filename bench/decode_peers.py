"""The peers in decoding. Each takes a prompt and a count, and gives the greedy tokens and their tokens/s."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import runners
import torch
import torch.nn.functional as F
import transformers

Decode = Callable[[list[int], int], tuple[list[int], float]]


def load(folder: Path, device: str) -> Any:  # noqa: ANN401
    return transformers.AutoModelForCausalLM.from_pretrained(folder).to(device).eval().requires_grad_(False)


def with_transformers(folder: Path, device: str, length: int) -> Decode:
    model = load(folder, device)

    def decode(prompt: list[int], count: int) -> tuple[list[int], float]:
        output = model(torch.tensor([prompt], device=device), logits_to_keep=1)
        tokens = [int(output.logits.argmax())]
        start = time.perf_counter()
        while len(tokens) < count:
            output = model(torch.tensor([tokens[-1:]], device=device), past_key_values=output.past_key_values)
            tokens.append(int(output.logits.argmax()))
        return tokens, (count - 1) / (time.perf_counter() - start)

    return decode


def with_written_step(folder: Path, device: str, length: int) -> Decode:
    """Merged weights, a cache of just `length`, and a step that Inductor tunes, replayed as a CUDA graph."""
    model = load(folder, device)
    config, body = model.config, model.model
    heads, shared, width = (
        config.num_attention_heads,
        config.num_key_value_heads,
        body.layers[0].self_attn.head_dim,
    )
    places = torch.arange(length, device=device)
    cosines, sines = (x[0] for x in body.rotary_emb(body.norm.weight, places[None]))
    token, position = (torch.zeros(1, dtype=torch.int64, device=device) for _ in range(2))
    written = torch.zeros(length + 1, dtype=torch.int64, device=device)

    def merged(name: str, *layers: torch.nn.Linear) -> torch.Tensor | None:
        return None if getattr(layers[0], name) is None else torch.cat([getattr(x, name) for x in layers])

    layers = []
    for layer in body.layers:
        qkv = layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj
        caches = [cosines.new_zeros(1, shared, length, width) for _ in range(2)]
        gates = merged("weight", layer.mlp.gate_proj, layer.mlp.up_proj)
        layers.append((layer, merged("weight", *qkv), merged("bias", *qkv), gates, *caches))

    def step() -> None:
        x = body.embed_tokens(token)
        for layer, weights, bias, gates, keys, values in layers:
            qkv = F.linear(layer.input_layernorm(x), weights, bias).view(1, -1, 1, width)
            low, high = qkv[:, : heads + shared].chunk(2, -1)
            turned = (
                qkv[:, : heads + shared] * cosines[position] + torch.cat([-high, low], -1) * sines[position]
            )
            keys[:, :, position], values[:, :, position] = turned[:, heads:], qkv[:, heads + shared :]
            scores = turned[:, :heads].view(1, shared, -1, 1, width) * keys[:, :, None]
            chances = (
                (scores.float().sum(-1) * width**-0.5).masked_fill(places > position, -torch.inf).softmax(-1)
            )
            attended = (chances[..., None] * values[:, :, None]).sum(-2).to(x.dtype)
            x = x + layer.self_attn.o_proj(attended.view(1, -1))
            gate, up = F.linear(layer.post_attention_layernorm(x), gates).chunk(2, -1)
            x = x + layer.mlp.down_proj(F.silu(gate) * up)
        token.copy_(model.lm_head(body.norm(x)).argmax(-1))
        position.add_(1)
        written[position] = token

    replay = step
    if device == "cuda":
        compiled = torch.compile(step, fullgraph=True, options={"coordinate_descent_tuning": True})
        for _ in range(3):
            compiled()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            compiled()
        replay = graph.replay

    def decode(prompt: list[int], count: int) -> tuple[list[int], float]:
        position.zero_()
        for given in prompt:
            token.fill_(given)
            replay()
        token.item()
        start = time.perf_counter()
        for _ in range(count - 1):
            replay()
        tokens = written[len(prompt) : len(prompt) + count].tolist()
        return tokens, (count - 1) / (time.perf_counter() - start)

    return decode


def with_ort(folder: Path, device: str, length: int) -> Decode:
    """Its fused ops, with one cache on the device as both past and present."""
    session = runners.ort_session(folder / "onnx")
    binding = session.io_binding()
    binding.bind_output("logits")
    for past in session.get_inputs()[2:]:
        cache = session.create_ortvalue_from_shape_and_type(
            [1, past.shape[1], length, past.shape[3]], np.float16, "webgpu", 0
        )
        binding.bind_ortvalue_input(past.name, cache)
        binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), cache)

    def step(tokens: list[int], total: int) -> int:
        binding.bind_cpu_input("input_ids", np.array([tokens]))
        binding.bind_cpu_input("attention_mask", np.ones((1, total), np.int64))
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return int(torch.from_numpy(binding.get_outputs()[0].numpy()[0, -1]).float().numpy().argmax())

    def decode(prompt: list[int], count: int) -> tuple[list[int], float]:
        tokens = [step(prompt, len(prompt))]
        start = time.perf_counter()
        while len(tokens) < count:
            tokens.append(step(tokens[-1:], len(prompt) + len(tokens)))
        return tokens, (count - 1) / (time.perf_counter() - start)

    return decode


PEERS = {"transformers": with_transformers, "written-step": with_written_step, "ort": with_ort}
