"""A compiled graph may start before PyTorch has checked its guards. No guess may show in the results."""

import collections
import copy
import gc
import signal
import threading

import pytest
import torch
from compare import DEVICE, assert_close, counted, moved
from torch import nn


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.last, self.negates = nn.Embedding(9, 8), nn.Linear(8, 8), False

    def forward(self, rows, *, shift=None):
        y = self.last(self.table(rows))
        y = y if shift is None else y + shift
        return -y if self.negates else y


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def agrees(call, model, *rows, **options):
    """Gives the kernels that the call launched."""
    rows = torch.tensor(rows)
    got, count = counted("launches", lambda: call(moved(rows), **moved(options)).cpu())
    assert_close(got, copy.deepcopy(model).cpu()(rows, **options))
    return count


@pytest.fixture
def warm():
    model = Lookup().to(DEVICE)
    call = torch.compile(model, backend="treadle")
    for i in range(4):
        agrees(call, model, i, 3)
    return call, model


def test_the_graph_starts_before_the_guards_end_and_runs_once():
    model, seen = Lookup().to(DEVICE), []
    call = torch.compile(model, backend="treadle")
    counts = [agrees(call, model, i, 3, shift=torch.randn(8)) for i in range(5)]
    assert len(set(counts[1:])) == 1
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(Lookup.forward.__code__)
    statistics = torch.treadle.statistics
    entry.guard_manager.root.add_epilogue_lambda_guard(
        lambda _: not seen.append(statistics()), ["watch"], None
    )
    before = statistics()["launches"]
    agrees(call, model, 1, 2, shift=torch.randn(8))
    assert [x["launches"] for x in seen] == [before + counts[-1]]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.last.weight.mul_(2),
        lambda model: model.last.weight.data.copy_(torch.randn(8, 8)),
        lambda model: setattr(model.last.weight, "data", torch.randn(8, 8).to(DEVICE)),
        lambda model: setattr(model.last.weight, "data", model.last.weight.T),
        lambda model: setattr(model, "last", nn.Linear(8, 8).to(DEVICE)),
        lambda model: (model.cpu(), torch.treadle.empty_cache(), model.to(DEVICE)),
        lambda model: setattr(model, "negates", True),
    ],
)
def test_a_change_of_the_model_shows(warm, change):
    change(warm[1])
    for i in range(2):
        agrees(*warm, i, 5)


def test_a_wrong_guess_raises_no_fault_and_a_right_one_does(warm):
    call, model = warm
    with pytest.raises(IndexError):
        call(torch.tensor([1, 9]).to(DEVICE)).cpu()
    small, model.table = model.table, nn.Embedding(20, 8).to(DEVICE)
    agrees(call, model, 15, small.num_embeddings)


def test_an_earlier_fault_is_kept(warm):
    call, model = warm
    rows = torch.tensor([1, 2]).to(DEVICE)
    model.table(rows + 50)
    model.negates = True
    with pytest.raises(IndexError):
        call(rows).cpu()


def test_models_that_take_turns_waste_one_run(warm):
    other = Lookup().to(DEVICE)
    pairs = [(torch.compile(other, backend="treadle"), other), warm] * 4
    counts = [agrees(*pair, 4, 5) for pair in pairs]
    assert counts[0] > counts[1] and len(set(counts[1:])) == 1


def test_no_random_numbers_are_drawn_on_a_guess():
    call = torch.compile(lambda x, n: x + torch.rand_like(x) * n, backend="treadle", dynamic=False)
    runs = []
    for factors in ((1, 1, 1, 1, 2), (2, 2, 2, 2, 2)):
        torch.manual_seed(1)
        runs.append([call(torch.zeros(5, device=DEVICE), n).cpu() / n for n in factors])
    assert_close(*runs)


def test_arguments_are_left_as_they_are():
    call = torch.compile(lambda x, more: x + more["y"] if "y" in more else -x, backend="treadle")
    x = torch.ones(3, device=DEVICE)
    for _ in range(3):
        assert call(x, {"y": x}).tolist() == [2] * 3
    assert call(x, collections.defaultdict(int)).tolist() == [-1] * 3


def test_no_interrupt_is_lost(warm):
    """PyTorch discards what a guard raises."""
    rows, raised = torch.tensor([1, 2]).to(DEVICE), []

    def interrupt(*_):
        raised.append(True)
        raise KeyboardInterrupt

    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(Lookup.forward.__code__)
    guard = entry.guard_manager.root.get_leaf_guards()[-1]
    assert guard.verbose_code_parts() == ["Treadle's head start"]
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(20):
            raised.clear()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while not raised:
                    assert guard({"rows": rows})
    finally:
        signal.signal(signal.SIGALRM, before)


def test_threads_get_their_own_results(warm):
    call, model = warm
    here, wrong = copy.deepcopy(model).cpu(), []

    @torch.no_grad()
    def work(row):
        rows = torch.tensor([row, 0])
        wrong.extend(row for _ in range(40) if (call(rows.to(DEVICE)).cpu() - here(rows)).abs().max() > 1e-4)
        wrong.append(None)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert wrong == [None] * 4


def test_no_weights_are_kept_alive():
    def call(x, model):
        return model(x)

    call, model = torch.compile(call, backend="treadle"), nn.Linear(512, 512, bias=False).to(DEVICE)
    for _ in range(4):
        call(torch.ones(1, 512).to(DEVICE), model).cpu()
    before = torch.treadle.memory_allocated()
    del model
    gc.collect()
    assert before - torch.treadle.memory_allocated() >= 512 * 512 * 4
