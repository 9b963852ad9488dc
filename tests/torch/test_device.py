"""What `torch.cuda` offers: random numbers, autocast, streams, memory, profiling and process lifetime."""

import math
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import treadle
from compare import DEVICE, assert_close, same_as_cpu
from torch import nn


def test_seeds_and_states():
    torch.manual_seed(3)
    first, state, second = (
        torch.rand(9, device=DEVICE),
        torch.treadle.get_rng_state(),
        torch.rand(9, device=DEVICE),
    )
    assert not torch.equal(first, second)
    torch.treadle.set_rng_state(state)
    assert torch.equal(torch.rand(9, device=DEVICE), second)
    assert torch.equal(torch.rand(9, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(3)), first)
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(9, device=DEVICE, generator=torch.Generator())


@pytest.mark.parametrize(
    ("fill", "cumulative"),
    [
        (lambda x: x.uniform_(-1, 3), torch.distributions.Uniform(-1, 3).cdf),
        (lambda x: x.normal_(2, 3), torch.distributions.Normal(2, 3).cdf),
        (lambda x: x.exponential_(4), torch.distributions.Exponential(4).cdf),
        (lambda x: x.cauchy_(1, 2), torch.distributions.Cauchy(1, 2).cdf),
        (lambda x: x.log_normal_(0, 1), torch.distributions.LogNormal(0, 1).cdf),
        (lambda x: x.random_(5, 1005), lambda x: (x - 4.5) / 1000),
    ],
)
def test_distributions(fill, cumulative):
    count = 100_000
    drawn = fill(torch.empty(count, device=DEVICE)).cpu()
    levels = cumulative(drawn)
    # Kolmogorov and Smirnov's bound for one run in a thousand.
    assert (levels.sort().values - torch.arange(count) / count).abs().max() < 1.95 / math.sqrt(count)
    assert torch.corrcoef(torch.stack([levels[1:], levels[:-1]]))[0, 1].abs() < 0.015


def test_discrete_draws():
    kept = nn.functional.dropout(torch.ones(100_000, device=DEVICE), 0.3).cpu()
    assert_close(kept.unique(), torch.tensor([0, 1 / 0.7]))
    assert kept.mean().item() == pytest.approx(1, abs=0.01)
    order = torch.randperm(300, device=DEVICE).tolist()
    assert order != sorted(order) == list(range(300))
    weights = torch.tensor([0.1, 0.0, 0.9], device=DEVICE)
    for drawn in (torch.multinomial(weights, 20_000, True), torch.multinomial(weights.expand(20_000, 3), 1)):
        assert_close(drawn.flatten().bincount() / 20_000, weights, atol=0.01, rtol=0)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_autocast(dtype):
    layer, x = nn.Linear(8, 8).to(DEVICE), torch.randn(4, 8, device=DEVICE)
    with torch.autocast(DEVICE, dtype):
        y = layer(x)
        assert (y.dtype, y.softmax(1).dtype, y.exp().dtype, torch.addcmul(x, y, y).dtype) == (
            dtype,
            *[torch.float] * 3,
        )
    y.sum().backward()
    assert_close(y.float(), layer(x), atol=0.03, rtol=0.03)
    assert layer.weight.grad.dtype == torch.float


@pytest.mark.parametrize("fused", [False, True])
def test_gradient_scaler_skips_an_overflow(fused):
    weight = nn.Parameter(torch.ones(3, device=DEVICE))
    optimizer, scaler = (
        torch.optim.SGD([weight], 0.5, fused=fused),
        torch.amp.GradScaler(DEVICE, 4.0, growth_interval=1),
    )
    for factor, value, scale in ((math.inf, 1.0, 2.0), (1.0, 0.5, 4.0)):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.tolist(), scaler.get_scale()) == ([value] * 3, scale)


@pytest.mark.parametrize("form", ["foreach", "fused"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ],
)
def test_optimizers(kind, options, form):
    def steps(*parameters):
        optimizer = kind(parameters, lr=0.1, **options, **{form: True})
        for _ in range(4):
            optimizer.zero_grad()
            sum(p.sin().sum() for p in parameters).backward()
            nn.utils.clip_grad_norm_(parameters, 2.0)
            optimizer.step()

    same_as_cpu(steps, *(torch.randn(shape, requires_grad=True) for shape in ((5, 3), (7,), ())))


@pytest.mark.parametrize(
    "make", [lambda: nn.LSTM(4, 5, 2), lambda: nn.GRU(4, 5, bidirectional=True)], ids=["lstm", "gru"]
)
def test_recurrent_layers(make):
    def run(layer, x):
        y = layer(x)[0]
        return y, torch.autograd.grad(y.square().sum(), list(layer.parameters()))

    same_as_cpu(run, make(), torch.randn(3, 2, 4))


@torch.no_grad()
def test_transformer_fast_paths():
    def run(layer, x, padding):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, key_padding_mask=padding)

    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    same_as_cpu(
        run, nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16), padding
    )


@pytest.mark.parametrize("lengths", [[6, 3, 1], [4, 2, 4], "padded at the start"], ids=str)
@torch.no_grad()
def test_an_encoder_leaves_out_padding(lengths):
    padding = (
        torch.eye(3, 6).bool()
        if isinstance(lengths, str)
        else torch.arange(6) >= torch.tensor(lengths)[:, None]
    )
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    same_as_cpu(lambda m, x, mask: m(x, src_key_padding_mask=mask), model, torch.randn(3, 6, 16), padding)


def test_sparse_gradients_of_bags():
    def gradient(bags, indices):
        bags(indices).square().sum().backward()
        assert bags.weight.grad.is_sparse
        return bags.weight.grad.to_dense()

    same_as_cpu(
        gradient, nn.EmbeddingBag(9, 4, sparse=True, padding_idx=0), torch.tensor([[1, 2, 1], [0, 7, 2]])
    )


def test_moving_a_module_keeps_tied_weights():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    model.to(DEVICE)
    assert model[1].weight is model[0].weight
    assert model[0].weight.device.type == DEVICE


def test_streams_and_events():
    side, start, end = torch.treadle.Stream(), torch.treadle.Event(True), torch.treadle.Event(True)
    x = torch.ones(64, 64, device=DEVICE)
    start.record()
    with torch.treadle.stream(side):
        assert torch.treadle.current_stream() == side
        y = x @ x
    torch.treadle.current_stream().wait_stream(side)
    end.record()
    end.synchronize()
    assert end.query() and side.query() and start.elapsed_time(end) > 0
    assert torch.treadle.current_stream() == torch.treadle.default_stream()
    assert y[3, 3].item() == 64


def test_synchronize_waits():
    x = torch.ones(512, 512, device=DEVICE)
    for wait in (torch.treadle.synchronize, torch.accelerator.synchronize):
        for _ in range(20):
            x @ x
        wait()
        assert torch.treadle.current_stream().query()


def test_memory_statistics():
    torch.treadle.empty_cache()
    torch.treadle.reset_peak_memory_stats()
    allocated, reserved = torch.treadle.memory_allocated(), torch.treadle.memory_reserved()
    for _ in range(2):
        x = torch.empty(2**20, device=DEVICE)
        assert torch.treadle.memory_allocated() == allocated + 2**22
        del x
    assert (torch.treadle.memory_allocated(), torch.treadle.max_memory_allocated()) == (
        allocated,
        allocated + 2**22,
    )
    assert torch.treadle.memory_reserved() == reserved + 2**22
    torch.treadle.empty_cache()
    assert torch.treadle.memory_reserved() == reserved


def test_profiler():
    x = torch.ones(256, 256, device=DEVICE)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.PrivateUse1]
    with torch.profiler.profile(activities=activities) as profile:
        x @ x
    (product,) = [event for event in profile.key_averages() if event.key == "aten::mm"]
    assert product.device_time_total > 0


def test_profile_of_kernels():
    x = torch.ones(256, 256, device=DEVICE)
    launches = torch.treadle.profile(lambda: (x @ x).relu()).launches
    assert launches[0].flops == 2 * 256**3
    assert "relu" in launches[-1].ops[0]


def test_fused_step_launches_only_its_writes():
    weights = torch.ones(3, 100, device=DEVICE, requires_grad=True)
    weights.grad = weights.detach()
    optimizer = torch.optim.AdamW([weights], fused=True)
    optimizer.step()
    assert len(torch.treadle.profile(optimizer.step).launches) <= 4


def test_threads():
    def work(i):
        x = torch.full((33,), float(i), device=DEVICE, requires_grad=True)
        for _ in range(50):
            (x * x).sum().backward()
        return x.grad.tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [[100.0 * i] * 33 for i in range(12)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers():
    total = torch.zeros((), device=DEVICE)
    for batch in torch.utils.data.DataLoader(torch.arange(40.0), 4, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        total += batch.to(DEVICE, non_blocking=True).sum()
    assert total.item() == 780
    with pytest.raises(RuntimeError, match="forked process"):
        list(
            torch.utils.data.DataLoader(
                [1], num_workers=1, collate_fn=lambda _: total + 1, multiprocessing_context="fork"
            )
        )


def test_interrupt_and_exit_with_work_in_flight():
    source = textwrap.dedent("""
        import signal, torch, treadle.torch
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        x = torch.ones(99, 99, device="treadle")
        (x @ x).cpu()
        print(flush=True)
        while True:
            x = x @ x
    """)
    with subprocess.Popen(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT


def test_exit_after_compiled_training(program):
    result = program("""
        import torch, treadle.torch
        model = torch.nn.Linear(9, 9).to("treadle")
        run, optimizer = torch.compile(model), torch.optim.AdamW(model.parameters())
        for _ in range(3):
            run(torch.ones(5, 9, device="treadle")).sum().backward()
            optimizer.step()
    """)
    assert result.returncode == 0, result.stderr


def test_cpu_fallback(program):
    result = program(
        """
        import torch, treadle.torch
        x = torch.eye(3, device="treadle") * 2
        for _ in range(2):
            assert torch._add_relu(x, x).device.type == "treadle"
            assert torch._compute_linear_combination(x, x).trace().item() == 12
        print(torch.treadle.cpu_fallbacks())
        """,
        TREADLE_CPU_FALLBACK="1",
    )
    assert result.stdout == "{'aten::_add_relu': 2, 'aten::_compute_linear_combination': 2}\n", result.stderr
    assert result.stderr.count("runs on the CPU") == 2
    assert result.returncode == 0


@pytest.mark.skipif(os.environ.get("TREADLE_DRIVER") != "webgpu", reason="it is the same on every driver")
def test_webgpu_name(program):
    result = program(
        """
        import torch, treadle
        from treadle.webgpu import webgpu_backend
        x = torch.ones(3, device="webgpu")
        double = torch.compile(lambda v: v * 2, backend=webgpu_backend)
        print(double(x), double(x.cpu()), torch.webgpu.get_device_properties().driver)
        import treadle.torch
        """,
        TREADLE_DRIVER="vulkan",
    )
    assert result.stdout == "tensor([2., 2., 2.], device='webgpu:0') tensor([2., 2., 2.]) webgpu\n"
    assert "Import only one of treadle.torch and treadle.webgpu" in result.stderr


def test_the_package_needs_no_pytorch(program):
    assert program("import sys, treadle; print('torch' in sys.modules)").stdout == "False\n"


@pytest.fixture
def without_adapter(tmp_path):
    """The settings under which the package finds that it was built for another PyTorch."""
    package = shutil.copytree(Path(treadle.__file__).parent, tmp_path / "a folder" / "treadle")
    shutil.rmtree(package / "_pytorch" / torch.__version__.partition("+")[0])
    return {"PYTHONPATH": str(package.parent), "TORCH_EXTENSIONS_DIR": str(tmp_path / "built")}


def test_another_pytorch_with_no_compiler(program, without_adapter):
    result = program("import treadle.torch", CXX="/missing/c++", **without_adapter)
    assert result.returncode == 1
    assert "-m pip install ninja" in result.stderr


@pytest.mark.conformance
def test_another_pytorch_gets_a_rebuild(program, without_adapter):
    for builds in (True, False):
        result = program(
            "import torch, treadle.torch; print(torch.ones(2, device='treadle').sum().item())",
            **without_adapter,
        )
        assert (result.stdout, "building the adapter" in result.stderr) == ("2.0\n", builds), result.stderr
