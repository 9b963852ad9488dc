"""The solvers' kernels where PyTorch's device does not take them: in a browser, and as PTX."""

import pytest
import treadle
from harness import Target, assert_close, load
from test_ptx import assemble_text


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    import torch
    from torch import linalg

    class Solve(torch.nn.Module):
        def forward(self, a):
            factors = linalg.inv_ex(a)[0], linalg.cholesky_ex(a)[0], linalg.ldl_factor_ex(a)[0]
            general = torch.view_as_real(linalg.eigvals(a[:, :4, :4]))[..., 0].sort().values
            return *factors, linalg.svdvals(a), linalg.eigvalsh(a), general

    x = torch.randn(3, 20, 20, generator=torch.Generator().manual_seed(0))
    a = x @ x.mT / 20 + torch.eye(20)
    path = tmp_path_factory.mktemp("solvers") / "model.treadle"
    treadle.export(Solve(), (a[:2],), path, ({0: torch.export.Dim("batch")},))
    return path, a.numpy(), [y.float().numpy() for y in Solve()(a.double())]


def test_in_a_browser(exported):
    path, a, wanted = exported
    for got, want in zip(load(path, Target("chromium")).run({"a": a}).values(), wanted, strict=True):
        assert_close(got, want, 4)


def test_as_ptx(exported, tmp_path):
    kernels = treadle.inspect(exported[0], "sm_90").kernels
    expected = {"eliminate", "take_roots", "take_pivot", "triangulate", "orthogonalize", "chase_bulges"}
    assert expected <= {kernel.name for kernel in kernels}
    for kernel in kernels:
        assemble_text(kernel.text, tmp_path)
