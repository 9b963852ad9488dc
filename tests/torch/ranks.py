"""What each rank of test_distributed.py runs."""

import copy
import os
import sys

import torch
import torch.distributed as dist
import treadle.torch  # noqa: F401
from torch.nn.parallel import DistributedDataParallel


def vector(*values):
    return torch.tensor(values, dtype=torch.float32, device="treadle")


def collectives(rank):
    def after(collective, result, *rest, **options):
        collective(result, *rest, **options)
        return [x.tolist() for x in result]

    assert after(dist.all_reduce, vector(rank, 2)) == [1, 4]
    assert after(dist.all_reduce, vector(rank, 2), dist.ReduceOp.MAX) == [1, 2]
    assert after(dist.broadcast, vector(rank, rank), 1) == [1, 1]
    assert after(dist.reduce, vector(rank + 1), 0) == [3] or rank == 1
    assert after(dist.all_gather, [vector(9), vector(9)], vector(rank)) == [[0], [1]]
    assert after(dist.all_gather_into_tensor, vector(9, 9), vector(rank)) == [0, 1]
    assert after(dist.reduce_scatter_tensor, vector(9), vector(1, 2)) == [2 * rank + 2]
    assert after(dist.all_to_all_single, vector(9, 9), vector(rank, rank + 2)) == [2 * rank, 2 * rank + 1]
    assert after(dist.scatter, vector(9), None if rank else [vector(5), vector(6)], 0) == [5 + rank]

    matrix = vector(1, 2, 3, 4).view(2, 2)
    dist.all_reduce(matrix[:, 1], async_op=True).wait()
    assert matrix.tolist() == [[1, 4], [3, 8]]
    received = vector(9)
    for work in [dist.irecv(received, 1 - rank), dist.isend(vector(rank), 1 - rank)]:
        work.wait()
    assert received.item() == 1 - rank
    names = [None, None]
    dist.all_gather_object(names, f"rank {rank}")
    assert names == ["rank 0", "rank 1"]
    dist.barrier()


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)).to("treadle")


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - batch[:, :1]).square().mean().backward()
        optimizer.step()
    return [x.cpu() for x in model.parameters()]


def training(rank):
    torch.manual_seed(rank)
    shared = DistributedDataParallel(network())
    alone = copy.deepcopy(shared.module)
    batches = torch.randn(5, 12, 8, generator=torch.Generator().manual_seed(7)).to("treadle")
    torch.testing.assert_close(train(shared, batches[:, rank::2]), train(alone, batches))
    print("trained")


def joint_norms(rank):
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Conv1d(3, 5, 1, bias=False), torch.nn.BatchNorm1d(5))
    torch.nn.init.normal_(alone[1].weight)
    shared = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).to("treadle")
    x, gradient = torch.randn(7, 3, 6) + 2, torch.randn(7, 5, 6)
    own = slice(2, None) if rank else slice(2)
    got, want = shared(x[own].to("treadle")), alone(x)
    got.backward(gradient[own].to("treadle"))
    want.backward(gradient)
    for parameter in shared.parameters():
        dist.all_reduce(parameter.grad)
    got, want = (
        [result, *model.buffers(), *(x.grad for x in model.parameters())]
        for model, result in ((shared, got), (alone, want[own]))
    )
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-5, atol=1e-4)


def dying(store, rank):
    dist.init_process_group(init_method=store, rank=rank, world_size=2)
    model = DistributedDataParallel(network())
    train(model, torch.ones(2, 4, 8, device="treadle"))
    loss = model(torch.ones(4, 8, device="treadle")).sum()
    if rank == 1:
        os._exit(9)
    loss.backward()


if sys.argv[1:]:
    dying(sys.argv[1], int(sys.argv[2]))
else:
    dist.init_process_group("gloo")
    collectives(dist.get_rank())
    joint_norms(dist.get_rank())
    training(dist.get_rank())
    dist.destroy_process_group()
