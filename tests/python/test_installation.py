"""The wheel, and pip on the repository, in new environments that know nothing of the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.conformance
ROOT = Path(__file__).parents[2]
WITH_PYTORCH = """
import torch, transformers, treadle.torch
model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
ids = torch.tensor([[101, 7592, 2088, 102]])
want = model(ids)[0]
torch.testing.assert_close(model.to("treadle")(ids.to("treadle"))[0].cpu(), want, rtol=1e-4, atol=1e-4)
"""


def as_a_user(folder, *command):
    """With the software device, but none of the checkout's tools."""
    settings = {name: x for name, x in os.environ.items() if not name.startswith(("CMAKE", "CC", "CXX"))}
    settings["PATH"] = os.pathsep.join(
        [f"{folder}/bin", *(x for x in os.get_exec_path() if sys.prefix not in x)]
    )
    return subprocess.run(
        command, cwd=folder, env=settings, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_installation(folder, requirement):
    as_a_user(folder, sys.executable, "-m", "venv", ".")
    as_a_user(folder, "pip", "install", requirement)
    assert "torch" not in as_a_user(folder, "pip", "list")
    shutil.copy(ROOT / "examples/sentence_search.py", folder)
    ranking = as_a_user(folder, "python", "sentence_search.py", "a cat", "tax law", "a kitten")
    assert ranking.index("a kitten") < ranking.index("tax law")
    as_a_user(folder, "pip", "install", "treadle[export]", "torch==2.16.0")
    as_a_user(folder, "python", "-c", WITH_PYTORCH)


def test_wheel(tmp_path):
    subprocess.run([ROOT / "dev", "wheel", "--out-dir", tmp_path], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size <= 15e6
    with zipfile.ZipFile(wheel) as archive:
        assert "treadle/licenses/miniz/LICENSE" in archive.namelist()
        assert not [
            name for name in archive.namelist() if f"{sys.prefix}/lib\0".encode() in archive.read(name)
        ]
    check_installation(tmp_path, wheel)


def test_repository(tmp_path):
    check_installation(tmp_path, f"git+file://{ROOT}")
