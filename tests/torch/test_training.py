import gc
import resource

import pytest
import torch
import transformers
from compare import moved
from torch import nn
from turns import each_once


def cnn():
    layers = [
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, 2),
        nn.SiLU(),
    ]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))
    return (
        model,
        (torch.randn(8, 3, 12, 12), torch.randint(4, (8,))),
        lambda m, x, y: nn.functional.cross_entropy(m(x), y),
    )


def transformer():
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    config = transformers.GPT2Config(
        vocab_size=51,
        n_positions=16,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        **no_dropout,
    )
    return (
        transformers.GPT2LMHeadModel(config),
        (torch.randint(51, (4, 12)),),
        lambda m, x: m(x, labels=x, use_cache=False).loss,
    )


def losses(model, batch, loss_of, steps):
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_of(model, *batch)).backward()
        optimizer.step()
        yield loss.item()


def eager(model):
    return model


@pytest.mark.parametrize(("make", "wrap"), each_once([cnn, transformer], [eager, torch.compile]))
def test_follows_the_cpu(make, wrap):
    model, batch, loss_of = make()
    got = list(losses(wrap(moved(model)), moved(batch), loss_of, 50))
    want = list(losses(model, batch, loss_of, 50))
    assert want[-1] < want[0] / 2
    assert got == pytest.approx(want, rel=2e-3)


@pytest.mark.parametrize("steps", [200, pytest.param(1000, marks=pytest.mark.conformance)])
@pytest.mark.parametrize("wrap", [eager, torch.compile])
def test_memory_is_flat(wrap, steps):
    model, batch, loss_of = cnn()
    used = []
    for step, _ in enumerate(losses(wrap(moved(model)), moved(batch), loss_of, steps)):
        if step in (steps // 5, steps - 1):
            gc.collect()
            with open("/proc/self/statm") as file:  # noqa: PTH123
                host = int(file.read().split()[1]) * resource.getpagesize()
            used.append(
                (
                    torch.treadle.memory_allocated(),
                    torch.treadle.memory_reserved(),
                    torch.treadle.statistics()["plans"],
                    host,
                )
            )
    assert used[1][:3] == used[0][:3]
    assert used[1][3] - used[0][3] < 2**24
