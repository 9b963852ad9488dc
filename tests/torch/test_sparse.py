import pytest
import torch
from torch.testing import assert_close
from treadle._pytorch import sparse

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def thin(*shape):
    return torch.randn(shape) * (torch.rand(shape) < 0.3)


CASES = {
    "back": lambda s, a, x: s,
    "product": lambda s, a, x: s @ x,
    "product from the left": lambda s, a, x: a.T @ s,
    "transposed": lambda s, a, x: s.t() @ a,
    "vector": lambda s, a, x: s @ x[:, 0],
    "added product": lambda s, a, x: torch.addmm(a[:, :4], s, x, beta=2, alpha=3),
    "sums": lambda s, a, x: a + (s - s * 3),
    "each": lambda s, a, x: (-s).abs().relu().clone() * a,
    "total": lambda s, a, x: s.sum(),
    "other layouts": lambda s, a, x: s.to_sparse().to_sparse_csr().to_sparse_csc(),
}


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_as_if_dense(case, layout):
    dense, *others = thin(7, 9), torch.randn(7, 9), torch.randn(9, 4)
    got = CASES[case](dense.to("treadle").to_sparse(layout=layout), *(x.to("treadle") for x in others))
    assert_close(got.cpu().to_dense(), dense if case == "other layouts" else CASES[case](dense, *others))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_no_entries(layout):
    empty = torch.zeros(3, 4).to_sparse(layout=layout).to("treadle")
    assert (empty @ torch.ones(4, 2, device="treadle")).tolist() == [[0, 0]] * 3
    assert empty.to_dense().tolist() == [[0] * 4] * 3


def test_a_long_product_goes_in_parts(monkeypatch):
    monkeypatch.setattr(sparse, "_MOST_TERMS", 20)
    a, b = thin(7, 9), torch.randn(9, 4)
    assert_close((a.to_sparse_csr().to("treadle") @ b.to("treadle")).cpu(), a @ b)


def test_repeated_entries_add_up():
    x = torch.sparse_coo_tensor([[2, 0, 2], [1, 1, 1]], [1.0, 2, 4], (3, 2), device="treadle").coalesce()
    assert (x.indices().tolist(), x.values().tolist()) == ([[0, 2], [1, 1]], [2, 5])


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
def test_gradients(layout):
    def gradients(device):
        a, b = (x.to(device).detach().requires_grad_() for x in inputs)
        return [x.cpu().to_dense() for x in torch.autograd.grad(torch.sparse.mm(a, b).square().sum(), (a, b))]

    inputs = thin(7, 9).to_sparse(layout=layout), torch.randn(9, 4)
    assert_close(gradients("treadle"), gradients("cpu"))


def test_errors():
    x = torch.sparse_coo_tensor([[5], [0]], [1.0], (3, 2), device="treadle", check_invariants=False)
    with pytest.raises(IndexError):
        (x @ torch.ones(2, 2, device="treadle")).cpu()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ torch.ones(3, 2, device="treadle")
    with pytest.raises(NotImplementedError, match="only by a dense one"):
        x @ x.t()
