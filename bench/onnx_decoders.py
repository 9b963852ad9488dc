"""Writes a Llama or Qwen2 model with ONNX Runtime's fused ops, as published ONNX decoders have them."""

# ruff: noqa: ANN401

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

_STANDARD = {"Add", "Cast", "Gather", "MatMul", "Mul", "ReduceSum", "Shape", "Sigmoid", "Sub"}


class _Writer:
    def __init__(self, model: Any, dtype: Any, block: int | None) -> None:
        self.model, self.dtype, self.block = model, dtype, block
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: torch.Tensor | NDArray[Any]) -> str:
        array = (
            value.detach().float().cpu().numpy().astype(self.dtype)
            if isinstance(value, torch.Tensor)
            else value
        )
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def op(
        self, name: str, *inputs: Any, more: tuple[str, ...] = (), result: str = "", **attributes: Any
    ) -> str:
        result = result or f"{name}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        domain = "" if name in _STANDARD or name == "SimplifiedLayerNormalization" else "com.microsoft"
        self.nodes.append(helper.make_node(name, names, [result, *more], result, domain=domain, **attributes))
        return result

    def linear(self, x: str, *layers: torch.nn.Linear, result: str = "") -> str:
        weights = torch.cat([layer.weight for layer in layers])
        if self.block:
            blocks = weights.detach().float().cpu().unflatten(1, (-1, self.block))
            scales = blocks.abs().amax(2, keepdim=True) / 7
            codes = (blocks / scales).round().add(8).byte().numpy()
            sizes = {"N": weights.shape[0], "K": weights.shape[1], "block_size": self.block}
            y = self.op(
                "MatMulNBits",
                x,
                codes[..., ::2] | codes[..., 1::2] << 4,
                scales.flatten(),
                result=result,
                **sizes,
            )
        else:
            y = self.op("MatMul", x, weights.T, result=result)
        return y if layers[0].bias is None else self.op("Add", y, torch.cat([layer.bias for layer in layers]))

    def write(self, length: int) -> None:
        config, body = self.model.config, self.model.model
        positions = torch.arange(length, device=self.model.device)[None]
        angles = [
            self.constant(x[0, :, : x.shape[2] // 2]) for x in body.rotary_emb(positions.float(), positions)
        ]
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", np.array([1]), keepdims=0), np.array(1))
        total = self.op("Gather", self.op("Shape", "attention_mask"), np.array(1))
        lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in (last, total)]
        heads = {"num_heads": config.num_attention_heads, "kv_num_heads": config.num_key_value_heads}

        def add_and_norm(x: str, skip: str, norm: torch.nn.Module) -> tuple[str, str]:
            name = f"sum{len(self.nodes)}"
            options = {"more": ("", "", name), "epsilon": config.rms_norm_eps}
            return self.op("SkipSimplifiedLayerNormalization", x, skip, norm.weight, **options), name

        skip = self.op("Gather", body.embed_tokens.weight, "input_ids")
        norms = [*(layer.input_layernorm for layer in body.layers), body.norm]
        x = self.op("SimplifiedLayerNormalization", skip, norms[0].weight, epsilon=config.rms_norm_eps)
        for i, layer in enumerate(body.layers):
            attention, mlp = layer.self_attn, layer.mlp
            qkv = self.linear(x, attention.q_proj, attention.k_proj, attention.v_proj)
            past = (f"past_key_values.{i}.key", f"past_key_values.{i}.value")
            present = (f"present.{i}.key", f"present.{i}.value")
            x = self.op(
                "GroupQueryAttention",
                qkv,
                "",
                "",
                *past,
                *lengths,
                *angles,
                more=present,
                do_rotary=1,
                **heads,
            )
            x, skip = add_and_norm(self.linear(x, attention.o_proj), skip, layer.post_attention_layernorm)
            gate = self.linear(x, mlp.gate_proj)
            x = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), self.linear(x, mlp.up_proj))
            x, skip = add_and_norm(self.linear(x, mlp.down_proj), skip, norms[i + 1])
        self.linear(x, self.model.lm_head, result="logits")


def save_fused(model: Any, path: Path, dtype: Any, length: int, block: int | None = None) -> None:
    """It serves `length` positions. With a `block`, the weights of its products have 4 bits."""
    writer = _Writer(model, dtype, block)
    writer.write(length)
    config, element = model.config, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def caches(prefix: str) -> list[onnx.ValueInfoProto]:
        shape = [
            "batch",
            config.num_key_value_heads,
            f"{prefix} length",
            model.model.layers[0].self_attn.head_dim,
        ]
        names = (f"{prefix}.{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value"))
        return [helper.make_tensor_value_info(name, element, shape) for name in names]

    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "count"]),
        helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *caches("past_key_values"),
    ]
    logits = helper.make_tensor_value_info("logits", element, ["batch", "count", config.vocab_size])
    graph = helper.make_graph(writer.nodes, "decoder", inputs, [logits, *caches("present")])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    result = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    # Added last, since a message past 2 GB cannot be copied.
    for constant in writer.constants:
        result.graph.initializer.add().CopyFrom(constant)
    onnx.save(result, path, save_as_external_data=True, location=f"{path.name}_data")
