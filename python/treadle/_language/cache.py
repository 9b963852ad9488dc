"""Keeps exported models, so that only a model's first start needs PyTorch."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from treadle import _core


def _key(folder: Path, dtype: str | None) -> str:
    """Changes with the model's files, and with the code that exports it."""
    package = Path(__file__).parent.parent
    code = [package / "_language" / "export.py", package / "_pytorch" / "graphs.py"]
    files = sorted([folder / "config.json", *folder.glob("*.safetensors")])
    facts = [(os.fspath(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return ascii((facts, dtype, [file.read_bytes() for file in code]))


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


def _is_sound(entry: Path) -> bool:
    with suppress(OSError):
        os.utime(entry)
    with suppress(OSError):
        return (entry / "checksum").read_bytes() == _checksum(entry)
    return False


def _add(entry: Path, folder: Path, dtype: str | None) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{entry.name}.", dir=entry.parent) as scratch:
        (fresh := Path(scratch, "entry")).mkdir()
        _export(folder, dtype, fresh)
        fresh.rename(entry)


def load_exported[Loaded](folder: Path, dtype: str | None, load: Callable[[Path], Loaded]) -> Loaded:
    """Calls `load` with the model's exported file. A damaged entry, or no cache, costs only time."""
    if entry := _core.cache_path("models", _key(folder, dtype)):
        if is_new := not _is_sound(entry):
            with suppress(OSError):
                _add(entry, folder, dtype)
        try:
            return load(entry / "model.json")
        except _core.InputError:
            # The cache may be full, or another process may have trimmed it.
            if _is_sound(entry):
                raise
        finally:
            if is_new:
                _core.trim_cache()
    with tempfile.TemporaryDirectory() as scratch:
        _export(folder, dtype, Path(scratch))
        return load(Path(scratch, "model.json"))
