"""Keeps exported models, so that only a model's first start needs PyTorch."""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from treadle import _core


def _key(folder: Path, dtype: str | None) -> str:
    """Changes with the model's files, and with the code that exports and reads it."""
    package = Path(__file__).parent.parent
    code = [package / "_language" / "export.py", package / "_pytorch" / "graphs.py"]
    files = sorted([folder / "config.json", *folder.glob("*.safetensors")])
    facts = [(os.fspath(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((facts, dtype, [file.read_bytes() for file in code])).encode()).hexdigest()[
        :32
    ]


def _checksum(entry: Path) -> bytes:
    total = 0
    for name in ("model.json", "weights"):
        with (entry / name).open("rb") as file:
            while chunk := file.read(1 << 20):
                total = zlib.crc32(chunk, total)
    return total.to_bytes(4)


def _export(folder: Path, dtype: str | None, target: Path) -> None:
    try:
        from treadle._language.export import export
    except ModuleNotFoundError as error:
        raise _core.UnsupportedError(
            f"the first start of this model needs {error.name}: pip install 'treadle[export]'"
        ) from error
    export(folder, dtype, target)
    (target / "checksum").write_bytes(_checksum(target))


def load_exported[Loaded](folder: Path, dtype: str | None, load: Callable[[Path], Loaded]) -> Loaded:
    """Calls `load` with the model's exported file. A damaged entry, or no cache, costs only time."""
    cache = _core.cache_folder()
    entry = cache / "models" / _key(folder, dtype) if cache else None
    if entry and entry.exists():
        with suppress(OSError):
            if (entry / "checksum").read_bytes() == _checksum(entry):
                return load(entry / "model.json")
        shutil.rmtree(entry, ignore_errors=True)

    with suppress(OSError):
        if entry:
            entry.parent.mkdir(parents=True, exist_ok=True)
    kept = entry if entry and os.access(entry.parent, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=kept.parent if kept else None) as scratch:
        fresh = Path(scratch, "entry")
        fresh.mkdir()
        _export(folder, dtype, fresh)
        with suppress(OSError):
            fresh = fresh.rename(kept) if kept else fresh
        return load(fresh / "model.json")
