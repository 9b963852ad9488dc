"""Finds a model's files, on disk or on the Hugging Face Hub."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from treadle._core import InputError

DTYPES = ("float32", "float16", "bfloat16")
_BITS = {None: 0, "int8": 8, "int4": 4}
_SETTINGS = ["*.json", "*.jinja"]


@dataclass(frozen=True)
class Source:
    folder: Path
    """Holds the tokenizer and the settings."""
    onnx: Path | None = None

    def settings(self, name: str) -> dict[str, Any]:
        """The JSON file called `name`, or nothing if there is none."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"'{path}' is not a JSON object: {error}") from error

    def context_length(self) -> int:
        config = self.settings("config.json")
        config = config.get("text_config", config) | self.settings("genai_config.json").get("model", {})
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        limits = [config.get(name) for name in ("max_position_embeddings", "n_positions", "context_length")]
        if rope.get("rope_type", rope.get("type")) in ("longrope", "su"):
            limits += [x.get("original_max_position_embeddings") for x in (config, rope)]
        return int(min(filter(None, limits), default=1 << 20))


def weight_bits(quantize: str | None) -> int:
    if quantize not in _BITS:
        raise InputError(f"quantize must be 'int8' or 'int4', not {quantize!r}")
    return _BITS[quantize]


def find_with_dtype(model: str | os.PathLike[str], dtype: object) -> tuple[Source, str | None]:
    """The dtype may be PyTorch's, and comes back as a name."""
    name = None if dtype is None else str(dtype).removeprefix("torch.")
    if name not in (None, *DTYPES):
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {name!r}")
    source = find(model)
    if source.onnx and name:
        raise InputError("an ONNX model has the dtype that it was saved with")
    return source, name


def find(model: str | os.PathLike[str]) -> Source:
    path = Path(model)
    if not path.exists():
        path = _download(os.fspath(model))
    path = path.absolute()
    if path.is_file():
        # Published models keep their ONNX files in a folder below the tokenizer.
        near = [folder for folder in path.parents[:2] if (folder / "tokenizer.json").exists()]
        return Source(near[0] if near else path.parent, path)
    if (path / "config.json").exists() and any(path.glob("*.safetensors")):
        return Source(path)
    choices = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    if len(choices) > 1:
        names = ", ".join(str(choice.relative_to(path)) for choice in choices)
        raise InputError(f"'{model}' holds several ONNX files, so add one to its name: {names}")
    if not choices:
        raise InputError(f"'{model}' holds neither config.json with .safetensors weights, nor an ONNX file")
    return Source(path, choices[0])


def _download(name: str) -> Path:
    """`name` is a repository, or an ONNX file inside one."""
    from huggingface_hub import snapshot_download

    parts = name.split("/")
    repository, file = ("/".join(parts[:2]), "/".join(parts[2:])) if name.endswith(".onnx") else (name, "")
    weights = [file, f"{file}[._]data*"] if file else ["model*.safetensors"]
    try:
        folder = Path(snapshot_download(repository, allow_patterns=_SETTINGS + weights))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"'{name}' is not on disk, and could not be downloaded: {reason}") from error
    if not any(folder.glob(weights[0])):
        hint = "" if file else f"; to use an ONNX file of it, give its path, as in {name}/onnx/model.onnx"
        raise InputError(f"'{repository}' has no {weights[0]}{hint}")
    return folder / file
