"""The ways to write a .treadle file, and the part of `treadle compile` that needs Python."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from treadle import _core
from treadle._language import cache, files

if TYPE_CHECKING:
    import torch

type Location = str | os.PathLike[str]
type Sizes = Mapping[str, int | tuple[int, int]]

DEFAULT_CONTEXT = 2048


def names(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def save_options(targets: Iterable[str] | None, sizes: Sizes | None) -> _core.SaveOptions:
    bounds = {}
    for name, size in (sizes or {}).items():
        try:
            ends = size if isinstance(size, (tuple, list)) else (size, size)
            bounds[name] = _core.Bounds(*map(operator.index, ends))
        except TypeError as error:
            raise _core.InputError(
                f"the size '{name}' must be a whole number or a pair of them, not {size!r}"
            ) from error
    return _core.SaveOptions(None if targets is None else names(targets), bounds)


def _programs() -> ModuleType:
    try:
        from treadle._pytorch import programs
    except ModuleNotFoundError as error:
        raise _core.UnsupportedError(f"this needs {error.name}: pip install 'treadle[export]'") from error
    return programs


def compile(
    model: Location, path: Location, *, targets: Iterable[str] | None = None, sizes: Sizes | None = None
) -> list[str]:
    """Writes a .treadle file from an ONNX, a .pt2 or a .treadle file. Gives the targets of its plans.

    `targets` are "webgpu" for browsers, which is the default, NVIDIA architectures such as "sm_90", or ids
    of devices. `sizes` gives dynamic sizes a value, or a least and a most, by name.
    """
    options = save_options(targets, sizes)
    if Path(model).suffix != ".pt2":
        return _core.compile(model, path, options)
    if Path(model).resolve() == Path(path).resolve():
        raise _core.InputError(f"'{path}' would replace the exported program")
    programs = _programs()
    return names(programs.save(programs.read(Path(model)), path, options))


def export(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: tuple[Any, ...],
    path: Location,
    dynamic_shapes: object = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    targets: Iterable[str] | None = None,
    sizes: Sizes | None = None,
) -> list[str]:
    """Traces a module with torch.export, and writes it as `compile` does. Changed buffers are state."""
    options = save_options(targets, sizes)
    programs = _programs()
    program, named = programs.trace(module, args, dict(kwargs or {}), dynamic_shapes)
    return names(programs.save(program, path, options, named))


def compile_decoder(
    model: Location,
    path: Location,
    *,
    context: int | None = None,
    dtype: str | None = None,
    quantize: str | None = None,
    targets: Iterable[str] | None = None,
) -> list[str]:
    """Writes what `LanguageModel` takes as a .treadle file, whose state is a cache for `context` tokens."""
    bits = files.weight_bits(quantize)
    source, dtype = files.find_with_dtype(model, dtype)
    limit = source.context_length()
    if context is not None and not 0 < context <= limit:
        raise _core.InputError(f"the context must be from 1 to {limit} tokens, not {context}")
    if source.onnx and source.onnx.resolve() == Path(path).resolve():
        raise _core.InputError(f"'{path}' would replace the ONNX model")

    def write(decoder: Path) -> list[str]:
        tokens = context or min(limit, DEFAULT_CONTEXT)
        return _core.compile_decoder(decoder, path, bits, tokens, save_options(targets, None))

    return write(source.onnx) if source.onnx else cache.load_exported(source.folder, dtype, write)


def command(arguments: list[str]) -> int:
    """The native command has parsed the options, and passes each in a fixed place."""
    kind, model, path, listed, context, dtype, quantize, *rest = arguments
    targets = None if not listed else [x for x in listed.split(",") if x != "none"]
    sizes = {name: (int(least), int(most)) for name, least, most in zip(*[iter(rest)] * 3, strict=True)}
    try:
        if kind == "decoder":
            held = compile_decoder(
                model,
                path,
                context=int(context) or None,
                dtype=dtype or None,
                quantize=quantize or None,
                targets=targets,
            )
        else:
            held = compile(model, path, targets=targets, sizes=sizes)
    except _core.Error as error:
        print(f"treadle: error: {error}", file=sys.stderr)
        return 1
    print(f"wrote {path}, with plans for: {', '.join(held) or 'no target'}")
    return 0
