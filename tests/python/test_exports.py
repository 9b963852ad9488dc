"""Small versions of real architectures, from both of PyTorch's exporters, with dynamic dimensions."""

import functools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import kernel_names, load
from onnx import helper

FOLDER = tempfile.TemporaryDirectory()
LAYERS = 2
TRANSFORMERS = [f"{name}-{attention}" for name in ("bert", "gpt2", "vit") for attention in ("sdpa", "eager")]
CONVOLUTIONAL = ["resnet18", "mobilenet_v2", "mobilenet_v3_small"]


def build(name):
    import torch
    import torchvision
    import transformers

    torch.manual_seed(0)
    if name in CONVOLUTIONAL:
        model = torchvision.models.get_model(name, num_classes=10)
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
                norm.weight.data.mul_(0.3)
                norm.bias.data.add_(0.3)  # Without this, a random network amplifies every rounding.
        model(torch.randn(16, 3, 64, 64))
        return model.eval()

    family, attention = name.split("-")
    sizes = {
        "hidden_size": 64,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "initializer_range": 0.1,
    }
    kind, config = {
        "bert": (
            transformers.AutoModel,
            transformers.BertConfig(vocab_size=99, intermediate_size=96, **sizes),
        ),
        "gpt2": (
            transformers.AutoModelForCausalLM,
            transformers.GPT2Config(vocab_size=99, use_cache=False, **sizes),
        ),
        "vit": (
            transformers.AutoModelForImageClassification,
            transformers.ViTConfig(intermediate_size=96, image_size=32, patch_size=8, **sizes),
        ),
    }[family]

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = kind.from_config(config, attn_implementation=attention)
            for parameter in self.parameters():
                parameter.data.add_(torch.randn_like(parameter) * 0.02)

        def forward(self, x, mask=None):
            return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]

    return FirstOutput().eval()


def example(name, batch, length, dtype):
    import torch

    if name.startswith(("bert", "gpt2")):
        mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
        return torch.randint(99, (batch, length)), mask.long()
    side = 32 if name.startswith("vit") else 64
    return (
        torch.randn(batch, 3, side, side + (length if name == "resnet18" else 0)).to(getattr(torch, dtype)),
    )


@functools.cache
def export(name, dynamo, dtype):
    import torch

    model = build(name).to(getattr(torch, dtype))
    inputs = example(name, 2, 12, dtype)
    names = ["x", "mask"][: len(inputs)]
    axes = {0: "batch", 1: "length"} if len(inputs) == 2 else {0: "batch"}
    if name == "resnet18":
        axes |= {2: "height", 3: "width"}
    dynamic = (
        {"dynamic_shapes": [axes] * len(inputs)} if dynamo else {"dynamic_axes": dict.fromkeys(names, axes)}
    )
    path = Path(FOLDER.name) / f"{name}-{dynamo}-{dtype}.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, path, input_names=names, dynamo=dynamo, verbose=False, **dynamic)
    return path, model.double()


def check_export(name, dynamo, dtype, target):
    import torch

    path, model = export(name, dynamo, dtype)
    compiled = load(path, target)
    (declared,) = onnx.load(path).graph.output
    for batch, length in ((1, 7), (3, 40)):
        inputs = example(name, batch, length, dtype)
        with torch.no_grad():
            want = model(*(x.double() if x.is_floating_point() else x for x in inputs)).numpy()
        feeds = {info.name: x.numpy() for info, x in zip(compiled.inputs, inputs, strict=True)}
        (got,) = compiled.run(feeds).values()
        assert got.dtype == helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        assert np.linalg.norm(got - want) / np.linalg.norm(want) < (1e-5 if dtype == "float32" else 1e-2)
    assert compiled.statistics().plans == 1
    return compiled, feeds


@pytest.mark.in_turns(every=9)
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformer(name, dtype, dynamo, target):
    compiled, feeds = check_export(name, dynamo, dtype, target)
    assert sum(kernel.startswith("attention") for kernel in kernel_names(compiled, feeds)) == LAYERS
    # A layer is four products, attention and two norms. The rest are embeddings, the mask and the head.
    assert len(compiled.inspect().groups) <= 7 * LAYERS + 6


@pytest.mark.in_turns(every=10)
@pytest.mark.parametrize("name", CONVOLUTIONAL)
@pytest.mark.parametrize(
    ("dynamo", "dtype"), [(False, "float32"), (True, "float16")], ids=["torchscript", "dynamo"]
)
def test_convolutional_network(name, dtype, dynamo, driver):
    compiled, _ = check_export(name, dynamo, dtype, driver)
    ops = [node.op_type for node in onnx.load(export(name, dynamo, dtype)[0]).graph.node]
    heavy = sum(op in ("Conv", "Gemm", "MaxPool", "GlobalAveragePool", "ReduceMean") for op in ops)
    # Beyond those, one group moves the channels last, and each squeeze-and-excite block scales its input.
    assert len(compiled.inspect().groups) <= heavy + 1 + ops.count("HardSigmoid")
