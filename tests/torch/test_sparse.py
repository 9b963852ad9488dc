import pytest
import torch
from torch.testing import assert_close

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


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
@pytest.mark.parametrize("width", [1, 6, 136])
def test_rows_of_very_different_lengths(layout, width):
    rows = torch.cat([torch.randint(3000, (5000,)), torch.full((9000,), 7), torch.full((1500,), 2999)])
    places, values = torch.stack([rows, torch.randperm(len(rows))]), torch.randint(-9, 9, rows.shape).float()
    a = torch.sparse_coo_tensor(places, values).to_sparse(layout=layout)
    b = torch.randint(-9, 9, (len(rows), width)).float()
    assert torch.equal((a.to("treadle") @ b.to("treadle")).cpu(), a @ b)


def test_the_product_of_elements_stays_sparse():
    def huge(places):
        return torch.sparse_coo_tensor(places, [2.0, 3, 4], (10**7, 10**7), device="treadle")

    product = huge([[1, 5, 9], [7, 0, 9]]) * huge([[5, 5, 1], [0, 0, 8]])
    assert product.coalesce().values().tolist() == [0, 15, 0]


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
@pytest.mark.parametrize("dtype", [torch.complex64, torch.float16, torch.int64], ids=str)
def test_products_of_other_dtypes(dtype, layout):
    a, b = ((thin(*shape) * 3).round() for shape in ((7, 9), (9, 4)))
    a, b = (x.to(dtype) + (x.flip(0) * 1j if dtype.is_complex else 0) for x in (a, b))
    assert torch.equal((a.to_sparse(layout=layout).to("treadle") @ b.to("treadle")).cpu(), a @ b)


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
    wide = torch.sparse_coo_tensor([[0], [3]], [1.0], (3, 2), device="treadle", check_invariants=False)
    with pytest.raises(IndexError):
        wide.to_dense().cpu()
    backwards = torch.sparse_csr_tensor([0, 2, 1], [0, 1], [1.0, 2], device="treadle", check_invariants=False)
    with pytest.raises(IndexError):
        (backwards @ torch.ones(2, 2, device="treadle")).cpu()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ torch.ones(3, 2, device="treadle")
    with pytest.raises(NotImplementedError, match="only by a dense one"):
        x @ x.t()
