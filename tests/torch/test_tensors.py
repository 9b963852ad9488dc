"""Storage, strides, copies and in-place ops, and the inputs that break GPU back ends."""

import functools
import io
import math

import pytest
import torch
from compare import DEVICE, assert_close, same_as_cpu
from torch.nn import functional

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
]
SPECIAL = torch.tensor([0.0, -0.0, 1.0, -2.5, math.nan, math.inf, -math.inf, 1000.0, -200.0, -13.24, 1e4])


@pytest.fixture(params=["eager", "compiled"])
def check(request):
    def run(function, *inputs, **tolerances):
        compiled = torch.compile(function, fullgraph=True) if request.param == "compiled" else None
        return same_as_cpu(function, *inputs, run=compiled, **tolerances)

    return run


@pytest.mark.parametrize(
    "dtype", [*DTYPES, torch.uint16, torch.uint32, torch.uint64, torch.cfloat, torch.float8_e4m3fn], ids=str
)
def test_round_trip_of_strided_parts(dtype):
    host = (torch.rand(7, 11) * 2).to(dtype)
    x = host.to(DEVICE)
    for part in (
        lambda v: v,
        lambda v: v.t(),
        lambda v: v[1:, 3::2],
        lambda v: v[3],
        lambda v: v[2, 5],
        lambda v: v[:0],
    ):
        assert part(x).cpu().tolist() == part(x).clone().cpu().tolist() == part(host).tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_writes_leave_their_neighbours(dtype):
    def write(x, source):
        x[1::2] = source[:34]
        x[5:8] = source[1:4].cpu()
        x[20:23].fill_(1)
        x[40] = 0
        x[:9].mul_(x[:9])

    same_as_cpu(write, (torch.rand(69) * 5).to(dtype), (torch.rand(69) * 2).to(dtype))


def test_uploads_take_the_values_of_their_moment():
    host, busy = torch.empty(1000), torch.ones(300, 300, device=DEVICE)
    total = torch.zeros(1000, device=DEVICE)
    for i in range(40):
        busy @ busy
        total += host.fill_(i).to(DEVICE)
    assert total.tolist() == [780] * 1000


def test_casts_between_all_dtypes():
    same_as_cpu(
        lambda x: [x.to(a).to(b) for a in DTYPES for b in DTYPES], torch.tensor([0.0, 1.0, 2.7, 100.2])
    )


def test_one_buffer_twice(check):
    def twice(x, a):
        total = (x * x).sum(1)
        x.add_(x)
        a[:4].copy_(a[4:])
        return total

    check(twice, torch.randn(5, 33), torch.randn(8))


def test_swapping_two_inputs(check):
    def swap(a, b):
        held = a.clone()
        a.copy_(b)
        b.copy_(held)

    check(swap, torch.randn(70), torch.randn(70))


def test_overlapping_copies_read_the_old_values():
    x = torch.arange(5000.0, device=DEVICE)
    x[1:].copy_(x[:-1])
    square = torch.arange(4096.0, device=DEVICE).view(64, 64)
    square.copy_(square.t())
    assert_close((x[1:], square), (torch.arange(4999.0), torch.arange(4096.0).view(64, 64).t()))


def test_strided_update(check):
    check(lambda x, y, z: x.t().addcdiv_(y, z), torch.randn(6, 9), torch.randn(9, 6), torch.rand(9, 6) + 1)


def test_writing_to_an_expanded_tensor_is_an_error():
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.zeros(1, device=DEVICE).expand(4).add_(torch.ones(4, device=DEVICE))


def test_special_values(check):
    def many(x):
        gelu = functional.gelu(x.nan_to_num(0, 0, 0), approximate="tanh")
        return (
            x.tanh(),
            x.sigmoid(),
            gelu,
            x.relu(),
            x.isnan(),
            x.max(),
            x.argmax(),
            x != x,
            x >= 1,
            x.sort().values,
            x * 0,
        )

    check(many, SPECIAL)


def test_narrow_floats_sum_wide(check):
    check(
        lambda x, big: (x.sum(), big.logsumexp(0)),
        torch.full((100_000,), 0.1).half(),
        torch.tensor([1000.0, 1000.0]),
    )
    check(lambda x: functional.layer_norm(x, [256]), (torch.randn(3, 256) * 800).half())


def test_fully_masked_attention_row(check):
    mask = torch.rand(9, 9) > 0.4
    mask[2] = False
    check(functional.scaled_dot_product_attention, *torch.randn(3, 1, 2, 9, 16), mask)


def test_empty_tensors(check):
    check(
        lambda x: (x.sum(0), x.mean(0), x.prod(0), x + 1, x.t() @ x, x.cumsum(0), torch.cat([x, x])),
        torch.zeros(0, 3),
    )


def test_exact_integers(check):
    def divide(x):
        return (
            x - 1,
            x // 2,
            x.div(2, rounding_mode="trunc"),
            x % 3,
            x >> 33,
            x << 20,
            x.sum(),
            x.max(),
            x == 2**40 + 1,
        )

    check(divide, torch.tensor([2**40, -7, 7, -(2**40)]))


def test_whole_results_are_exact():
    n = torch.arange(1.0, 2000.0)
    same_as_cpu(
        lambda x: (x * 7 / x, (x * x).sqrt(), 2 ** (x % 20), (2 ** (x % 20)).log2(), (x * 49) // 49),
        n,
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_large_products_of_odd_sizes(dtype):
    def all_orders(a, b):
        return a @ b, a.mT.contiguous().mT @ b.mT.contiguous().mT

    a, b = (torch.randint(-1, 2, shape).float() for shape in ((1301, 1299), (1299, 1303)))
    for got in all_orders(a.to(DEVICE, dtype), b.to(DEVICE, dtype)):
        assert torch.equal(got.cpu().float(), a @ b)


def test_large_grid_and_many_inputs(check):
    check(lambda a, b: torch.cat([a, b], 1), *torch.randn(2, 1, 64, 440, 440))
    check(lambda *parts: torch.cat(parts), *torch.randn(32, 5))


def test_table_past_the_binding_limit(check):
    table = torch.randn(49_500, 768)
    check(
        lambda t, rows, x: (t[rows], t @ x),
        table,
        torch.tensor([0, 49_499, 44_000]),
        torch.randn(768),
        rtol=1e-4,
        atol=1e-3,
    )


def test_cache_that_grows_in_place(check):
    def step(cache, position, row):
        cache.index_copy_(0, position, row)
        return (cache @ row[0]).softmax(0)

    for position in range(3):
        check(step, torch.randn(8, 16), torch.tensor([position]), torch.randn(1, 16))


def test_out_of_memory_leaves_the_device_working():
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(1024, device=DEVICE, dtype=torch.int64).repeat(2**20, 2**10)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(2**42, device=DEVICE)
    assert torch.ones(3, device=DEVICE).sum().item() == 3


@pytest.mark.parametrize("index", [5, -1])
@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["eager", "compiled"])
def test_bad_index_raises_at_the_next_wait(index, wrap):
    result = wrap(functional.embedding)(torch.tensor([index], device=DEVICE), torch.ones(5, 3, device=DEVICE))
    with pytest.raises(IndexError, match=r"embedding.*out of range"):
        result.cpu()
    assert result.cpu().shape == (1, 3)


def test_long_scans_and_sorts():
    x = torch.randint(-1000, 1000, (2, 40_001))
    same_as_cpu(
        lambda v: (
            v.cumsum(1),
            v.t().cumsum(0),
            v.cummax(1),
            v.sort(stable=True, descending=True),
            (v > 990).nonzero(),
        ),
        x,
    )


def test_selections_stop_compiling_as_lengths_change():
    def select(v):
        return *v.unique(return_inverse=True, return_counts=True), v.unique_consecutive(), (v > 0).nonzero()

    plans = []
    for length in range(51, 83, 2):
        same_as_cpu(select, torch.randint(-40, 40, (length,)))
        plans.append(torch.treadle.statistics()["plans"])
    assert plans[-1] == plans[10]


@pytest.mark.parametrize("dim", [None, 0, 1, -1])
def test_unique_slices(dim):
    x = torch.randint(2, (30, 3, 5)).float()[:, [0, 1, 0]][..., [0, 0, 1, 2, 1]]
    for op in (torch.unique, torch.unique_consecutive):
        same_as_cpu(functools.partial(op, return_inverse=True, return_counts=True, dim=dim), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_linspace_meets_both_ends(dtype):
    for start, end in ((-2, 1), (50, -3), (1, 1000), (-7, 4)):
        assert torch.linspace(start, end, 50, dtype=dtype, device=DEVICE)[::49].tolist() == [start, end]


def test_contended_accumulation():
    index = torch.randint(3, (5000,))
    same_as_cpu(
        lambda i, v: v.new_zeros(3).index_add_(0, i, v), index, torch.randint(-(2**40), 2**40, (5000,))
    )
    same_as_cpu(lambda i, v: v.new_zeros(3).index_add_(0, i, v), index, torch.randint(9, (5000,)).float())


def test_results_keep_their_memory_format():
    def layers(x, weight):
        y = functional.conv2d(x, weight, padding=1)
        return (
            y,
            y.relu(),
            functional.max_pool2d(y, 2),
            functional.interpolate(y, scale_factor=2.0),
            x.transpose(0, 3) + 1,
        )

    for layout in (torch.contiguous_format, torch.channels_last):
        got, want = same_as_cpu(
            layers, torch.randn(2, 3, 6, 6).to(memory_format=layout), torch.randn(4, 3, 3, 3)
        )
        assert [x.stride() for x in got] == [x.stride() for x in want]


def test_out_and_resize():
    def with_out(x):
        out = x.new_empty(0)
        torch.add(x, 2, out=out)
        places = torch.empty(0, dtype=torch.long, device=x.device)
        torch.max(x, 1, out=(x.new_empty(0), places))
        return out, places, x.clone().resize_(40)[:12]

    same_as_cpu(with_out, torch.randn(3, 4))


def test_wrong_arguments_name_their_cause():
    x = torch.ones(2, 3, device=DEVICE)
    for call, message in [
        (lambda: x + torch.ones(2, 3), "same device"),
        (lambda: x @ x, "inner sizes"),
        (lambda: x + x.t(), "do not broadcast"),
        (lambda: x.long().add_(0.5), "can't be cast"),
        (lambda: x[0].add_(x), "broadcast shape"),
        (lambda: x.to("treadle:1"), "no device"),
        (lambda: torch._add_relu(x, x), "_add_relu.Tensor is not supported"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()


def test_save_and_load():
    x = torch.randn(4, 5, device=DEVICE)
    torch.save({"whole": x, "part": x[1:, ::2]}, file := io.BytesIO())
    for where, device in ((None, DEVICE), ("cpu", "cpu")):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=where)
        assert loaded["whole"].device.type == device
        loaded["whole"].add_(1)
        assert_close(loaded["part"], x[1:, ::2] + 1)


def test_changing_sizes_and_numbers_need_few_plans():
    cache, host = torch.zeros(2, 3, 1, 16, device=DEVICE), torch.zeros(2, 3, 1, 16)
    before = torch.treadle.statistics()["plans"]

    def step(x, i):
        x = torch.cat([x, x[:, :, -1:] * 0.5 + i / 7], 2)
        return (
            x,
            functional.scaled_dot_product_attention(x[:, :, -1:].contiguous(), x, x),
            torch.arange(i + 2, device=x.device),
        )

    for i in range(60):
        got, want = step(cache, i), step(host, i)
        assert_close(got, want, rtol=1e-4, atol=1e-4)
        cache, host = got[0], want[0]
    assert torch.treadle.statistics()["plans"] - before < 50


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_a_repeated_index_stores_one_of_its_values(dtype):
    places = torch.arange(4096) % 7
    values = (2 ** torch.randint(7, (4096,))).to(dtype)
    x = torch.zeros(8, dtype=dtype, device=DEVICE)
    x[places.to(DEVICE)] = values.to(DEVICE)
    for got in (x, torch.zeros_like(x).scatter(0, places.to(DEVICE), values.to(DEVICE))):
        assert set(got[:7].tolist()) <= set(values.tolist())
        assert got[7].item() == 0


def test_lazy_negation():
    host = torch.randn(4, 6)
    lazy = torch._neg_view(host.to(DEVICE))
    for part in (lambda v: v, lambda v: v.T, lambda v: v[1:, ::2], lambda v: v[2, 3]):
        for resolve in (torch.clone, torch.Tensor.cpu, torch.Tensor.half, lambda v: v + 1):
            assert_close(resolve(part(lazy)), resolve(part(-host)))
        assert_close(part(torch._neg_view(host)).to(DEVICE), part(-host))
        target = torch.zeros(4, 6, device=DEVICE)
        part(torch._neg_view(target)).copy_(part(host))
        assert_close(part(target), part(-host))


def test_lazy_conjugation():
    host = torch.randn(4, 6, dtype=torch.cfloat)
    lazy = host.to(DEVICE).conj()
    assert torch.equal(lazy[:, ::2].cpu(), host.conj()[:, ::2])
    assert torch.equal(host.conj().to(DEVICE).cpu(), host.conj())
    assert_close(lazy.imag * 2, host.imag * -2)
    assert torch.equal(lazy.resolve_conj().cpu(), host.conj())
