"""Traces a transformers model with torch.export. Attention and the products with experts become ops of
Treadle's own, so the graph holds no mask and no cache."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.export import Dim
from torch.export.graph_signature import InputKind
from transformers.integrations.moe import ExpertsInterface

from treadle._core import InputError, UnsupportedError
from treadle._language.progress import progress
from treadle._pytorch.graphs import DTYPES, describe, tensors_of, without_rows

_library = torch.library.Library("treadle", "FRAGMENT")
_library.define("attention(Tensor q, Tensor k, Tensor v, float scale, float softcap, int window) -> Tensor")
_library.define("routed_linear(Tensor x, Tensor weights, Tensor experts) -> Tensor")
# These give the shapes to a trace, and numbers to `_check_stateless`, for which each token sees only itself.
_library.impl(
    "attention",
    lambda q, k, v, *options: (
        (v * k[..., :1].cos()).repeat_interleave(q.shape[1] // v.shape[1], 1).contiguous()
    ),
    "CompositeExplicitAutograd",
)
_library.impl(
    "routed_linear",
    lambda x, weights, experts: (weights[experts] @ x[..., None])[..., 0],
    "CompositeExplicitAutograd",
)

_SAFETENSORS_DTYPES = ("F32", "F16", "BF16")


def _attention(module: Any, q: Any, k: Any, v: Any, mask: Any, **options: Any) -> tuple[torch.Tensor, None]:
    if mask is not None or options.get("s_aux") is not None or not getattr(module, "is_causal", True):
        raise UnsupportedError(f"{type(module).__name__} is not plain causal attention")
    kinds = getattr(module.config, "layer_types", None)
    slides = kinds is None or kinds[module.layer_idx] == "sliding_attention"
    window = options.get("sliding_window", getattr(module.config, "sliding_window", None) if slides else None)
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    result = torch.ops.treadle.attention(q, k, v, scale, options.get("softcap") or 0.0, window or 0)
    return result.transpose(1, 2), None


def _experts(module: Any, x: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    if (
        not module.has_gate
        or module.has_bias
        or module.is_transposed
        or getattr(module, "has_post_expert_norm", False)
    ):
        raise UnsupportedError(f"{type(module).__name__} is not a set of gated experts without biases")
    routed = torch.ops.treadle.routed_linear
    rows = x[:, None].expand(-1, chosen.shape[1], -1).flatten(0, 1)
    hidden = module._apply_gate(routed(rows, module.gate_up_proj, chosen.flatten()))
    results: torch.Tensor = routed(hidden, module.down_proj, chosen.flatten()).unflatten(0, chosen.shape)
    return (results * shares[..., None]).sum(1).to(x.dtype)


transformers.AttentionInterface.register("treadle", _attention)
ExpertsInterface.register("treadle", _experts)


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> Any:
        return self.model(input_ids=tokens, position_ids=positions, use_cache=False).logits


def _load(folder: Path, dtype: str | None) -> Any:
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype or "auto",
            attn_implementation="treadle",
            output_loading_info=True,
            trust_remote_code=False,
        )
    except Exception as error:
        raise InputError(
            f"transformers cannot load '{folder}' as a decoder: {str(error).splitlines()[0]}"
        ) from error
    model, report = loaded
    if report["missing_keys"]:
        raise InputError(f"'{folder}' lacks weights, such as {min(report['missing_keys'])}")
    config: Any = model.config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        raise UnsupportedError(
            f"{type(model).__name__} has layers that are not supported: {', '.join(others)}"
        )
    if hasattr(config, "_experts_implementation"):
        config._experts_implementation = "treadle"
    for module in model.modules():
        # These change their frequencies only past the length that `context_length` stops at.
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            module.rope_type = "default"
    return model


def _check_stateless(model: torch.nn.Module) -> None:
    """A step reads one token, so all that it knows of the others must come through attention."""
    places = torch.tensor([[0, 1], [1, 2]])
    logits = _Logits(model)(places + 3, places).float()
    if (logits[0, 1] - logits[1, 0]).abs().max() > 0.01 * logits.std():
        raise UnsupportedError(
            f"{type(model).__name__} passes on what it has read by some other way than attention"
        )


def _trace(model: torch.nn.Module) -> torch.export.ExportedProgram:
    example = torch.zeros(3, 5, dtype=torch.int64)
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    try:
        program = torch.export.export(
            _Logits(model), (example, example.clone()), dynamic_shapes=(sizes, sizes), strict=False
        )
    except UnsupportedError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"torch.export cannot trace {type(model).__name__}: {str(error).splitlines()[0]}"
        ) from error
    return program


def _stored_tensors(folder: Path) -> dict[str, tuple[torch.Tensor, dict[str, Any]]]:
    """The bytes of each float tensor in the model's own files, and where they lie."""
    found = {}
    for file in folder.glob("*.safetensors"):
        data = torch.from_file(str(file), size=file.stat().st_size, dtype=torch.uint8)
        start = 8 + int.from_bytes(data[:8].numpy(), "little")
        for name, entry in json.loads(data[8:start].numpy().tobytes()).items():
            if entry.get("dtype") in _SAFETENSORS_DTYPES:
                first, end = (start + offset for offset in entry["data_offsets"])
                found[name] = data[first:end], {"file": str(file), "offset": first}
    return found


def _save_weights(
    tensors: list[tuple[str, torch.Tensor]], folder: Path, target: Path
) -> list[dict[str, Any]]:
    """Only those that are not already in the model's files are written."""
    stored = _stored_tensors(folder)
    places: dict[tuple[int, int], dict[str, Any]] = {}
    entries = []
    with (target / "weights").open("wb") as rest:
        contents = [tensor.detach().contiguous().view(-1).view(torch.uint8) for _, tensor in tensors]
        for (name, _), data in zip(tensors, contents, strict=True):
            for suffix in (name.split(".", dots)[-1] for dots in (1, 2)):
                if suffix in stored and torch.equal(stored[suffix][0], data):
                    places[data.data_ptr(), len(data)] = stored[suffix][1]
        for (_, tensor), data in zip(tensors, contents, strict=True):
            if (key := (data.data_ptr(), len(data))) not in places:
                places[key] = {"file": "weights", "offset": rest.tell()}
                rest.write(data.numpy().data)
            entries.append({"dtype": DTYPES[tensor.dtype], "shape": list(tensor.shape), **places[key]})
    return entries


def export(folder: Path, dtype: str | None, target: Path) -> None:
    """Writes model.json, and the weights that it needs, into `target`."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        model = _load(folder, dtype)
        with progress("Exporting the model, which is done once"):
            _check_stateless(model)
            program = _trace(model).run_decompositions(without_rows(torch.export.default_decompositions()))

        graph = program.graph
        for node in reversed(graph.nodes):
            if node.op == "call_function" and not node.users:
                graph.erase_node(node)
        values = {**program.state_dict, **program.constants}
        specs = program.graph_signature.input_specs
        weights: Any = [
            (x.target, values[x.target]) for x in specs if x.kind != InputKind.USER_INPUT and x.target
        ]
        (output,) = graph.find_nodes(op="output")
        if len(output.all_input_nodes) != 1 or not tensors_of(output.all_input_nodes[0]):
            raise UnsupportedError(f"{type(model).__name__} changes its own state as it runs")
        calls = [node for node in graph.nodes if node.op == "call_function"]
        described = json.loads(describe(graph.find_nodes(op="placeholder"), calls, output.all_input_nodes))
        (target / "model.json").write_text(
            json.dumps({"weights": _save_weights(weights, folder, target), "graph": described})
        )
