"""Compares the device with the CPU on the entries of PyTorch's OpInfo database."""

import dataclasses
import warnings

import torch
import treadle.torch  # noqa: F401
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

ENTRIES = {
    entry.full_name: entry for entry in op_db if not entry.name.startswith("jiterator")
}  # Those run only on CUDA.
# PyTorch's defaults, as (rtol, atol).
TOLERANCES = torch.testing._comparison._DTYPE_PRECISIONS

# Their values are not defined, so a shape and a dtype are all that there is to compare.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}

# They draw other numbers than the CPU does. They must run, and never count as passing.
RANDOM = {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "uniform"),
    *(
        "normal",
        "normal.in_place",
        "normal.number_mean",
        "rand_like",
        "randint",
        "randint_like",
        "randn",
        "randn_like",
    ),
    *(f"nn.functional.{name}" for name in ("alpha_dropout", "dropout", "dropout2d", "dropout3d", "rrelu")),
    "nn.functional.feature_alpha_dropout.with_train",
    "nn.functional.multi_head_attention_forward",
    "svd_lowrank",
}

CPU_ATTENTION = "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"

# Where the default tolerance is too tight for a right result: (rtol, atol), and why.
EXCEPTIONS = {
    ("special.hermite_polynomial_he", torch.float32): ((1e-4, 1e-4), "the recurrence cancels near a root"),
    ("nn.functional.cross_entropy", torch.float16): (
        (1e-2, 1e-3),
        "PyTorch composes it of ops that each round",
    ),
    ("nn.functional.embedding_bag", torch.bfloat16): (
        (2e-2, 5e-2),
        "`max_norm` rounds the table before the sum",
    ),
    ("logcumsumexp", "gradients"): (
        (2e-3, 1e-2),
        "it subtracts logarithms near 10,000, whose last bit is 0.001",
    ),
    ("pow", "gradients"): ((1e-5, 1e-5), "it sums large terms of both signs over a broadcast axis"),
    ("grid_sampler_2d", "gradients"): (
        (1e-4, 1e-4),
        "it sums the same terms in another order, and they cancel",
    ),
    ("nn.functional.grid_sample", "gradients"): ((1e-4, 1e-4), "as for grid_sampler_2d"),
    ("nn.functional.scaled_dot_product_attention", "gradients"): (
        (1e-4, 1e-4),
        "logits of a hundred or more magnify each rounding",
    ),
    (CPU_ATTENTION, torch.float32): (
        (5e-6, 5e-5),
        "PyTorch's for scaled_dot_product_attention; the CPU itself is 2e-5 from float64",
    ),
    (CPU_ATTENTION, "gradients"): ((1e-4, 1e-4), "as for scaled_dot_product_attention"),
    ("matrix_exp", torch.float32): ((1e-4, 1e-4), "squarings cancel; the CPU itself is 3e-4 from float64"),
    ("__rpow__", torch.complex64): ((1e-5, 1e-5), "it is the exponential of a product, which rounds"),
    ("nn.functional.conv2d", torch.complex64): ((1e-4, 1e-4), "PyTorch subtracts three real convolutions"),
    ("matrix_exp", torch.complex64): ((1e-5, 1e-5), "the CPU itself is 1e-5 from complex128"),
    ("matrix_exp", "gradients"): ((4e-5, 4e-5), "the CPU itself is 4e-5 from float64"),
    ("nn.functional.ctc_loss", "gradients"): ((2e-4, 2e-4), "the CPU itself is 9e-5 from float64"),
    ("linalg.householder_product", "gradients"): ((7e-6, 3e-5), "the CPU itself is that far from float64"),
    **{
        (name, "gradients"): ((2e-5, 2e-5), "the CPU itself is 2e-5 from float64")
        for name in ("svd", "linalg.svd")
    },
    **{
        (name, "gradients"): ((4e-5, 4e-5), "the CPU is as far from float64 on 1% of random 4 by 3 matrices")
        for name in ("linalg.lstsq", "linalg.lstsq.grad_oriented")
    },
}

# Which of several equal elements these name is not defined, so the elements named are compared. The number is
# the position of `dim` among the arguments.
TIES = {"argsort": 0, "sort": 0, "mode": 0, "topk": 1, "kthvalue": 1}

# The signs of their vectors are not defined, so these are compared: the values, the matrix that the factors
# multiply to, and each factor's product with itself.
FACTORS = {
    "linalg.eigh": lambda values, vectors: (vectors, values, vectors),
    "linalg.svd": lambda u, values, vh: (u, values, vh.mH),
    **dict.fromkeys(("svd", "pca_lowrank"), lambda *factors: factors),
}

# The order of their values is not defined, nor is the phase of a vector. So values are sorted, and each
# vector's outer product with itself is compared.
SPECTRA = {"linalg.eig", "linalg.eigvals"}

# Their statistics are float32 for narrower inputs, as on CUDA.
WIDE_STATISTICS = {
    "native_layer_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_batch_norm_with_update",
}


class Mismatch(AssertionError):
    pass


def to_device(value):
    """A tensor keeps its strides, and what lies around it in its storage."""
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return "treadle"
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.detach().to("treadle").requires_grad_(value.requires_grad)
    if value.is_conj():
        return to_device(value.conj()).conj()
    storage = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to("treadle")
    return (
        storage.as_strided(value.shape, value.stride(), value.storage_offset())
        .detach()
        .requires_grad_(value.requires_grad)
    )


def widened(value):
    if isinstance(value, torch.Tensor) and value.layout != torch.strided:
        return value.detach().double().requires_grad_(value.requires_grad)
    if isinstance(value, torch.Tensor) and value.is_conj():
        return widened(value.conj()).conj()
    if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex()):
        storage = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
        storage = storage.to(torch.promote_types(value.dtype, torch.float64))
        return (
            storage.as_strided(value.shape, value.stride(), value.storage_offset())
            .detach()
            .requires_grad_(value.requires_grad)
        )
    return (
        torch.float64
        if value in (torch.float32, torch.float16, torch.bfloat16) and isinstance(value, torch.dtype)
        else value
    )


def tolerance(entry, dtype, backward):
    """PyTorch's default, or the widest that the entry itself gives this dtype in a test of values."""
    rtol, atol = TOLERANCES.get(dtype, (0, 0))
    for item in entry.decorators:
        for decorator in getattr(item, "decorators", [item]):
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
            if isinstance(decorator, precisionOverride):
                atol = max(atol, decorator.d.get(dtype, 0))
    (own_rtol, own_atol), _ = EXCEPTIONS.get(
        (entry.full_name, "gradients" if backward else dtype), ((0, 0), "")
    )
    return max(rtol, own_rtol), max(atol, own_atol)


def in_order(values, *vectors):
    values = values.cpu()
    order = (values.real + values.imag / 7).argsort()
    rows = [x.cpu().mT.take_along_dim(order.unsqueeze(-1), -2) for x in vectors]
    return [values.gather(-1, order), *(x.unsqueeze(-1) * x.unsqueeze(-2).conj() for x in rows)]


def evaluate(entry, sample, convert, backward):
    first, arguments, options = tree_map(convert, (sample.input, sample.args, sample.kwargs))
    if entry.name == "tensor_split":
        arguments = sample.args  # It takes its indices on the CPU.
    if getattr(options.get("options"), "acc_policy", None) == "auto":
        # linear_cross_entropy would sum in another dtype on the CPU than on every other device.
        options["options"] = dataclasses.replace(options["options"], acc_policy="compact")
    result = entry.op(first, *arguments, **options)
    if not backward and entry.name in TIES and first.dim() and not options.get("stable"):
        *values, places = tree_leaves(tuple(result) if isinstance(result, tuple) else result)
        dim = options.get("dim", (*arguments[TIES[entry.name] :], -1)[0])
        return [*values, first.gather(dim, places if places.dim() == first.dim() else places.unsqueeze(dim))]
    if entry.name in SPECTRA:
        result = in_order(*tree_leaves(tuple(result) if isinstance(result, tuple) else result))
    if not backward and entry.name in FACTORS:
        u, values, v = (x.cpu() for x in FACTORS[entry.name](*result))
        left, right = (x.to(torch.promote_types(x.dtype, torch.float64)) for x in (u, v))
        count = values.size(-1)
        whole = left[..., :count] * values.unsqueeze(-2) @ right[..., :count].mH
        return [values, *(x.to(u.dtype) for x in (whole, left.mH @ left, right.mH @ right))]
    if not backward:
        return [x.to(first.dtype) if entry.name in WIDE_STATISTICS else x for x in tree_leaves(result)]
    inputs = [
        x for x in tree_leaves((first, arguments, options)) if isinstance(x, torch.Tensor) and x.requires_grad
    ]
    result = result if entry.name in SPECTRA else sample.output_process_fn_grad(result)
    outputs = [x for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x.device, x.dtype) for x in outputs]
    return list(torch.autograd.grad(outputs, inputs, weights, allow_unused=True)) if outputs else []


def compare(entry, got, want, exact, values, backward):
    """An element is right if it is close to the CPU's, or to the CPU's in float64, which `exact` gives."""
    if not isinstance(want, torch.Tensor):
        if got != want and want == want:
            raise Mismatch(f"{got}, not {want}")
        return
    if not isinstance(got, torch.Tensor) or (got.shape, got.dtype) != (want.shape, want.dtype):
        raise Mismatch(
            f"{getattr(got, 'dtype', got)} {getattr(got, 'shape', '')}, not {want.dtype} {want.shape}"
        )
    got, want = got.detach().cpu().to_dense(), want.detach().to_dense()
    rtol, atol = tolerance(entry, want.dtype, backward)
    wide = torch.promote_types(want.dtype, torch.float64) if rtol else want.dtype
    close = torch.isclose(got.to(wide), want.to(wide), rtol, atol, equal_nan=True) if rtol else got == want
    if values and not close.all() and (better := exact()) is not None:
        close |= torch.isclose(got.to(wide), better.detach().to_dense().to(wide), rtol, atol, equal_nan=True)
        close |= got == better.detach().to_dense().to(got.dtype)  # It may rightly overflow.
    if values and not close.all():
        got, want = got[~close], want[~close]
        raise Mismatch(f"{len(got)} of {close.numel()}: {got[:3].tolist()}, not {want[:3].tolist()}")


def check_sample(entry, sample, backward):
    def copy(x):
        return (
            x.detach().clone().requires_grad_(x.requires_grad)
            if isinstance(x, torch.Tensor) and "norm" in entry.name
            else x
        )

    got = evaluate(entry, sample, to_device, backward)
    torch.treadle.synchronize()
    want = evaluate(entry, sample, copy, backward)
    if len(got) != len(want):
        raise Mismatch(f"{len(got)} results, not {len(want)}")
    draws = entry.full_name in RANDOM or sample.kwargs.get("dropout_p", 0) > 0
    draws |= "fractional" in entry.name and "_random_samples" not in sample.kwargs
    for i, pair in enumerate(zip(got, want, strict=True)):

        def exact(i=i):
            try:
                return evaluate(entry, sample, widened, backward)[i]
            except RuntimeError:
                return None

        compare(entry, *pair, exact, not draws and entry.name not in UNINITIALISED, backward)
    return draws


def applies(entry, dtype, backward):
    supported = entry.supported_backward_dtypes("cpu") if backward else entry.supported_dtypes("cpu")
    return dtype in supported and (entry.supports_autograd or not backward)


def names_cuda(sample):
    """Beside an NVIDIA GPU, some samples are repeated for PyTorch's own device."""
    return any(
        x.is_cuda if isinstance(x, torch.Tensor) else isinstance(x, (str, torch.device)) and "cuda" in str(x)
        for x in (*sample.args, *sample.kwargs.values())
    )


def check(name, dtype, backward=False, most=None):
    """A verdict, and its detail: "pass", "random", "refused" for a clear error, or "wrong"."""
    entry = ENTRIES[name]
    torch.manual_seed(0)
    verdict = "pass", ""
    with warnings.catch_warnings(action="ignore"):
        offered = entry.sample_inputs("cpu", dtype, requires_grad=backward)
        samples = [x for x in offered if not names_cuda(x)]
        for number, sample in list(enumerate(samples))[
            :: max(len(samples) // (most or len(samples) or 1), 1)
        ]:
            try:
                if check_sample(entry, sample, backward) and verdict[0] == "pass":
                    verdict = "random", ""
            except NotImplementedError as error:
                verdict = "refused", str(error).splitlines()[0]
            except Exception as error:
                return "wrong", f"sample {number}, {type(error).__name__}: {error}; {sample.summary()}"[:700]
    return verdict if samples else ("refused", "no samples")
