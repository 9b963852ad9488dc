"""Programs that are lowered with Treadle's partitioner, in ExecuTorch's own runtime."""

import functools

import pytest
import stateful
import test_export
import test_exports
import torch
import treadle
from harness import assert_close
from torch.export import Dim
from torch.utils._pytree import tree_leaves


def lowered(module, example, shapes=None, driver=None):
    """The .pte file's bytes, and the ops that stay with ExecuTorch."""
    from executorch.exir import to_edge_transform_and_lower
    from treadle.executorch import TreadlePartitioner

    program = torch.export.export(module, example, dynamic_shapes=shapes)
    edge = to_edge_transform_and_lower(program, partitioner=[TreadlePartitioner(driver)]).to_executorch()
    return edge.buffer, {op.name for op in edge.executorch_program.execution_plan[0].operators}


def runner(content):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(content)
    method = program.load_method("forward")
    return functools.partial(lambda _, *inputs: method.execute(inputs), program)


def check_calls(content, module, calls, steps=8):
    run = runner(content)
    for call in calls:
        with torch.no_grad():
            for got, want in zip(run(*call), tree_leaves(module(*call)), strict=True):
                assert_close(got.numpy(), want.numpy(), steps)


@pytest.mark.in_turns
def test_a_cache_with_dynamic_shapes(driver):
    calls = stateful.Cache.calls()
    content, others = lowered(stateful.Cache(), calls[0], stateful.Cache.shapes(), driver.driver)
    assert not others
    check_calls(content, stateful.Cache(), calls)


def test_what_is_not_taken_stays_with_executorch():
    class Mixed(torch.nn.Module):
        def forward(self, x):
            spectrum = torch.fft.rfft(x.tanh().reshape(-1, 4), dim=1)
            return (torch.view_as_real(spectrum) * 2).reshape(x.shape[0], -1).softmax(-1)

    content, others = lowered(Mixed(), (torch.randn(3, 8),), ({0: Dim("rows", max=9)},))
    assert "aten::_fft_r2c" in others
    assert not others & {"aten::tanh", "aten::_softmax"}
    check_calls(content, Mixed(), [(torch.randn(rows, 8),) for rows in (9, 1, 4)])


@pytest.mark.parametrize("name", ["gpt2-sdpa", pytest.param("bert-eager", marks=pytest.mark.conformance)])
def test_a_transformer_is_wholly_delegated_and_fused(name, tmp_path):
    module = test_exports.build(name)
    calls = [test_exports.example(name, batch, length, "float32") for batch, length in ((2, 12), (1, 7))]
    shapes = ({0: Dim("batch", max=3), 1: Dim("length", max=30)},) * 2
    content, others = lowered(module, calls[0], shapes)
    assert not others
    check_calls(content, module, calls, steps=16)
    assert content.count(b'"kind":"attention"') == test_exports.LAYERS
    treadle.export(module, calls[0], path := tmp_path / "model.treadle", shapes, targets=())
    assert len(treadle.inspect(path, "webgpu").groups) <= 7 * test_exports.LAYERS + 6


def test_splits_leave_the_batch_dynamic():
    class Parts(torch.nn.Module):
        def forward(self, x):
            a, b = x.chunk(2, -1)
            return a * b.split([1, 2], dim=2)[0], *x.unbind(1)

    content, others = lowered(Parts(), (torch.randn(3, 2, 6),), ({0: Dim("batch", max=5)},))
    assert not others
    check_calls(content, Parts(), [(torch.randn(batch, 2, 6),) for batch in (5, 1)])


def test_overloads_that_wrap_another():
    content, others = lowered(test_export.Wrappers(), (torch.randn(3, 4),), ({0: Dim("rows", max=9)},))
    assert not others
    check_calls(content, test_export.Wrappers(), [(torch.randn(5, 4),)])


def test_channels_last():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())
    call = (torch.randn(2, 3, 6, 7).to(memory_format=torch.channels_last),)
    content, others = lowered(module, call)
    assert not others
    check_calls(content, module, [call])


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
def test_int4_weights_take_four_bits(mapping, driver):
    from torchao import quantization as q

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Embedding(512, 512), torch.nn.Linear(512, 1024))
    config = q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(64), mapping_type=q.MappingType[mapping])
    q.quantize_(module, config, lambda layer, _: hasattr(layer, "weight"))
    content, others = lowered(module, (torch.arange(3),), ({0: Dim("count", max=40)},), driver.driver)
    assert not others
    assert len(content) < 0.7 * (512 + 1024) * 512
    check_calls(content, module, [(torch.randint(512, (count,)),) for count in (1, 33)])


def test_errors_name_their_cause(capfd):
    module, ids = torch.nn.Embedding(4, 64), torch.tensor([1, 2])
    content, _ = lowered(module, (ids,))
    with pytest.raises(RuntimeError):
        runner(content)(ids + 2)
    assert "an index is out of range" in capfd.readouterr().err
    weights = module.weight.detach().numpy().tobytes()
    with pytest.raises(RuntimeError):
        runner(content.replace(weights, weights[::-1]))(ids)
    assert "the file is corrupted" in capfd.readouterr().err
