""".treadle files from PyTorch: programs, state and decoders."""

import functools
import subprocess
from pathlib import Path

import decoders
import numpy as np
import pytest
import stateful
import torch
import treadle
from harness import DRIVERS, Target, assert_close, load

FILES = Path(__file__).parents[1] / "files"
VERSIONS = [1]
everywhere = pytest.mark.parametrize("where", [*DRIVERS, Target("chromium")], ids=str)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.treadle"


def check_calls(model, module, names, calls, steps=8):
    for call in calls:
        got = model.run({name: x.numpy() for name, x in zip(names, call, strict=True)})
        with torch.no_grad():
            want = torch.utils._pytree.tree_leaves(module(*call))
        for mine, theirs in zip(got.values(), want, strict=True):
            assert_close(mine, theirs.numpy(), steps)


@everywhere
@pytest.mark.parametrize("version", VERSIONS)
def test_a_file_of_each_version(version, where):
    model = load(FILES / f"version_{version}.treadle", where)
    calls = [(torch.tensor(ids),) for ids in ([0, 5, 2], [4], [1] * 9)]
    for _ in range(2):
        check_calls(model, stateful.Totals(), ["ids"], calls)
        with pytest.raises(treadle.IndexError, match="embedding"):
            model.run({"ids": np.int64([6])})
        model.reset()
    assert [x.name for x in model.outputs] == ["scores", "total"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_graph_of_each_version(version, driver):
    torch.manual_seed(0)
    calls = [(torch.randn(batch, 3, 9, 2),) for batch in (2, 3, 1)]
    check_calls(load(FILES / f"version_{version}_graph.treadle", driver), stateful.Assorted(), ["x"], calls)


@everywhere
def test_a_cache_is_written_in_place(where, path):
    calls = stateful.Cache.calls()
    treadle.export(stateful.Cache(), calls[0], path, stateful.Cache.shapes())
    model = load(path, where)
    check_calls(model, stateful.Cache(), ["x", "positions"], calls)
    if where.driver != "chromium":
        assert model.sizes == {"count": (1, 23)}
        kernels = [kernel.name for kernel in model.inspect().kernels]
        assert "scatter_copy" not in kernels
        assert any("attention" in name for name in kernels)


@everywhere
def test_buffers_that_feed_each_other(where, path):
    calls = [(torch.arange(3.0) + 10 * i,) for i in range(5)]
    treadle.export(stateful.Shift(), calls[0], path)
    check_calls(load(path, where), stateful.Shift(), ["x"], calls)


def test_a_profile_leaves_state_alone():
    model = treadle.load(FILES / "version_1.treadle")
    assert model.profile({"ids": [1, 2]}).launches
    check_calls(model, stateful.Totals(), ["ids"], [(torch.tensor([3]),)])


class Wrappers(torch.nn.Module):
    def forward(self, x):
        resize = functools.partial(torch.nn.functional.interpolate, x[None, None])
        sizes = resize(scale_factor=(2, 1.6), mode="bilinear"), resize(scale_factor=(3, 0.7))
        return *sizes, x.var(1, unbiased=False), torch.max(x, x.flip(0)), torch.where(x > 0, 1.0, 2.0)


def test_overloads_that_wrap_another(path):
    torch.manual_seed(0)
    treadle.export(Wrappers(), call := (torch.randn(3, 4),), path)
    check_calls(treadle.load(path), Wrappers(), ["x"], [call])


def test_a_pt2_file(tmp_path, path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2), torch.nn.BatchNorm2d(8), torch.nn.GELU()).eval()
    free = torch.export.Dim.AUTO
    program = torch.export.export(module, (torch.randn(2, 3, 9, 12),), dynamic_shapes=({0: free, 2: free},))
    torch.export.save(program, source := tmp_path / "model.pt2")
    subprocess.run(["treadle", "compile", source, "-o", path, "-s", "input[0]=1:4"], check=True)
    assert treadle.load(path).sizes["input[0]"] == (1, 4)
    calls = [(torch.randn(batch, 3, height, 12),) for batch, height in ((1, 20), (4, 7))]
    for file in (path, source):
        check_calls(treadle.load(file), module, ["input"], calls)
    source.write_bytes(source.read_bytes()[:999])
    with pytest.raises(treadle.InputError, match=r"torch\.export cannot load"):
        treadle.compile(source, path)


@pytest.mark.parametrize(
    ("takes", "dims", "good", "bad"),
    [
        (lambda a, b: a % 2 == 0, None, (8, 3), (7, 3)),
        (lambda a, b: a > b and a * a != b + 19, None, (9, 8), (5, 6)),
        (lambda a, b: a != 5, None, (7, 2), (5, 3)),
        (lambda a, b: True, lambda n: (2 * n, n + 1), (10, 6), (10, 5)),
        (lambda a, b: True, lambda n: (2 * n, None), (10, 4), (11, 4)),
    ],
)
def test_sizes_at_which_the_trace_does_not_hold_are_refused(takes, dims, good, bad, tmp_path, path):
    class Branching(torch.nn.Module):
        def forward(self, input, more):
            return input + more["Key"].sum() if takes(input.shape[0], more["Key"].shape[0]) else -input

    first, second = dims(torch.export.Dim("n", max=99)) if dims else [torch.export.Dim.AUTO] * 2
    example = torch.ones(6), {"Key": torch.ones(4)}
    program = torch.export.export(Branching(), example, dynamic_shapes=({0: first}, {"Key": {0: second}}))
    torch.export.save(program, tmp_path / "model.pt2")
    treadle.export(program, (), path)
    for model in (treadle.load(path), treadle.load(tmp_path / "model.pt2")):
        got = model.run({"input": [1.0] * good[0], "more_key": [1.0] * good[1]})["output"]
        assert got.tolist() == [1 + good[1]] * good[0]
        with pytest.raises(treadle.InputError, match="does not take"):
            model.run({"input": [1.0] * bad[0], "more_key": [1.0] * bad[1]})


@pytest.mark.parametrize(
    ("forward", "text"),
    [
        (lambda x: torch.hash_tensor(x).long(), "not supported: hash_tensor"),
        (lambda x: torch.fft.fft(x), "complex"),
        (lambda x: x[x > 0] * 2, "a shape that depends on data"),
        (lambda x: x.add_(1), "only buffers may change"),
        (lambda x: x if x.sum() > 0 else -x, "torch.export cannot trace"),
    ],
)
def test_what_cannot_be_exported(forward, text, path):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: forward(x)})()
    with pytest.raises(treadle.UnsupportedError, match=text):
        treadle.export(module, (torch.eye(3),), path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("family", "where"),
    [
        ("gpt2", "chromium"),
        ("qwen2", "vulkan"),
        *(
            pytest.param(*x, marks=pytest.mark.conformance)
            for x in (("gemma2", "webgpu"), ("mixtral", "vulkan"))
        ),
    ],
)
def test_a_decoder_goes_on_from_its_cache(family, where, tmp_path, path):
    module, tokens = decoders.seeded(family), decoders.prompt(30)
    module.save_pretrained(tmp_path / family)
    treadle.compile_decoder(tmp_path / family, path, context=30)
    model, want = load(path, Target(where)), decoders.logits_of(module, tokens)
    for ends in ([9, 10, 11, 29, 30], [1, 30]):
        for first, end in zip([0, *ends], ends, strict=False):
            (got,) = model.run({"tokens": np.int32([tokens[first:end]])})["logits"]
            np.testing.assert_allclose(got, want[end - 1], rtol=0, atol=2e-4 * np.abs(want).max())
        with pytest.raises(treadle.InputError, match="has taken 30 of its 30 positions"):
            model.run({"tokens": np.int32([[5]])})
        model.reset()


def test_a_quantised_decoder_from_the_command(tmp_path, path):
    decoders.seeded("llama").save_pretrained(folder := tmp_path / "llama")
    subprocess.run(["treadle", "compile", "--decoder", folder, "--quantize", "int4", "-o", path], check=True)
    tokens = decoders.prompt(12)
    want = treadle.LanguageModel(folder, quantize="int4").logits(tokens)[-1:]
    assert_close(treadle.load(path).run({"tokens": [tokens]})["logits"], want, 50)
