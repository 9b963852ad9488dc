import pytest
import torch
from compare import DEVICE, assert_close, counted, moved
from torch import nn
from torch.nn import functional

DEVICES = [DEVICE, "cpu"]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def compiled(function, **options):
    return torch.compile(function, backend="treadle", **options)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.heads = (
            nn.Conv2d(3, 16, 3),
            nn.BatchNorm2d(16),
            nn.ModuleList(nn.Linear(16, 16) for _ in range(3)),
        )

    def forward(self, x):
        x = functional.max_pool2d(self.norm(self.conv(x)).relu(), 2).flatten(2).mT
        q, k, v = (head(x).unflatten(-1, (2, 8)).transpose(1, 2) for head in self.heads)
        return functional.layer_norm(
            functional.scaled_dot_product_attention(q, k, v, is_causal=True), [8]
        ).mean(2)


def test_forward_and_backward(device):
    def step(model, x):
        y = model(x)
        return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()]), list(model.buffers())

    model, x = Block(), torch.randn(2, 3, 10, 10, requires_grad=True)
    assert_close(step(compiled(moved(model, device)), moved(x, device)), step(model, x), rtol=1e-3, atol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize(
    "change",
    [
        lambda p: p.mul_(2),
        lambda p: p.data.add_(1),
        lambda p: p[0].zero_(),
        lambda p: setattr(p, "data", p.data * 3),
        lambda p: p.copy_(torch.full(p.shape, 0.3)),
        lambda p: p.detach().numpy().fill(0.1) if p.is_cpu else p.fill_(0.1),
    ],
    ids=["in place", "through data", "a part", "replaced", "from the host", "through NumPy"],
)
def test_weights_that_change(device, change):
    reference, x = Block().eval(), torch.randn(2, 3, 10, 10)
    model = moved(reference, device)
    run = compiled(model)
    for _ in range(2):
        for _ in range(3):
            assert_close(run(x.to(device)), reference(x), rtol=1e-3, atol=1e-3)
        for one in (model, reference):
            for parameter in (one.conv.weight, one.norm.running_mean, one.heads[2].weight):
                change(parameter)
    assert_close(run(x.to(device)), reference(x), rtol=1e-3, atol=1e-3)


def test_dynamic_shapes(device):
    def function(x, n):
        y = x.reshape(x.size(0) * 2, -1).softmax(1)[1:] * n
        return y @ y.t() / x.size(0), torch.arange(x.size(0) + 3, device=x.device), y.size(0)

    run, plans = compiled(function, dynamic=True), 0
    for rows in (3, 5, 9, 11, 2, 13, 17, 6, 1, 16, 0):
        x = torch.randn(rows, 4) if rows else torch.randn(7, 4)
        got, new = counted("plans", run, x.to(device), rows + 2)
        assert_close(got, function(x, rows + 2))
        plans += new
    assert 0 < plans <= 6


def test_mutated_inputs_and_returned_views(device):
    def function(x, y):
        x[1:].mul_(y)
        z = x + 1
        return x[0], z, z.t(), z.split(2), y

    x, y = torch.randn(4, 3), torch.randn(3)
    there = moved((x, y), device)
    got, want = compiled(function)(*there), function(x, y)
    for results in (got, want):
        results[0].add_(5)
        results[1].add_(7)
    assert_close((got, there), (want, (x, y)))


def test_graph_breaks(device):
    def function(x):
        y = x.sin() + 1
        return y[y > 1].sum() + (y.cos() if y.sum() > 0 else y)

    x = torch.randn(9)
    assert_close(compiled(function)(x.to(device)), function(x))


def test_constants_and_copies_between_devices(device):
    def function(x, host):
        return (x * torch.tensor([1.0, 2.0, 3.0], device=x.device) + host.exp().to(x.device)).cpu() + 1

    x, host = torch.randn(2, 3), torch.randn(3)
    assert_close(compiled(function)(x.to(device), host), function(x, host))


def test_random_numbers_follow_the_seed(device):
    run, x = (
        compiled(lambda v: (functional.dropout(v, 0.5), functional.dropout(v, 0.5), torch.randn_like(v))),
        torch.ones(999, device=device),
    )
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert_close(run(x), first)
    assert not torch.equal(first[0], first[1]) and not torch.equal(first[2], second[2])


def test_ops_that_only_eager_mode_has():
    def function(x):
        return (x * 2).median(1).values + 1

    x = torch.randn(3, 5)
    assert_close(compiled(function)(x.to(DEVICE)), function(x))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"aten::\w*median is not supported"):
        compiled(function)(x)


def test_plain_compile_fuses():
    run, x = torch.compile(lambda v: (v.sin() * 2 + v).softmax(1)), torch.randn(4, 9)
    run(there := x.to(DEVICE))
    got, launches = counted("launches", run, there)
    assert launches == 1
    assert_close(got, (x.sin() * 2 + x).softmax(1))


def test_the_backend_needs_no_import_and_adds_no_device(program):
    result = program("""
        import torch
        double = torch.compile(lambda x: x * 2, backend="treadle")
        print(double(torch.ones(2)), torch._C._get_privateuse1_backend_name())
    """)
    assert result.stdout == "tensor([2., 2.]) privateuseone\n", result.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_cuda_tensors(program):
    result = program("""
        import copy, torch
        layer = torch.nn.TransformerEncoderLayer(64, 2, 128, 0.0, batch_first=True)
        model = torch.nn.Sequential(torch.nn.Embedding(9, 64), layer).cuda()
        run = torch.compile(copy.deepcopy(model), backend="treadle")
        x = torch.randint(9, (3, 20), device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(5):
                results = []
                for one in (run, model):
                    torch.cuda._sleep(20_000_000)
                    one.zero_grad()
                    results.append(one(x))
                    results[-1][..., 0].sum().backward()
                    for p in one.parameters():
                        p.data.sub_(p.grad, alpha=1e-3)
                torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
        try:
            run(x + 9)
        except IndexError as error:
            print("caught")
    """)
    assert result.stdout == "caught\n", result.stderr
