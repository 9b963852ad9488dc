"""The models that the benchmark times, with seeded weights, and their export to ONNX."""

import copy
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import transformers

VOCABULARY = 30000


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        names = self.names or (("input_ids", "attention_mask") if len(inputs) == 2 else ("pixel_values",))
        return self.model(**dict(zip(names, inputs, strict=True)))[0]


@dataclass(frozen=True)
class Workload:
    build: Callable[[str], torch.nn.Module]  # From the name of an attention implementation.
    batch: int
    tokens: int = 0  # 0 for images.
    pixels: int = 224
    signal: tuple[int, ...] = ()  # The shape of a sound, which any tokens follow.

    def inputs(self) -> tuple[torch.Tensor, ...]:
        if self.signal:
            sound = torch.randn(self.batch, *self.signal).half()
            return (sound, torch.randint(VOCABULARY, (self.batch, self.tokens))) if self.tokens else (sound,)
        if not self.tokens:
            return (torch.randn(self.batch, 3, self.pixels, self.pixels).half(),)
        lengths = torch.randint(self.tokens // 2, self.tokens + 1, (self.batch, 1))
        return torch.randint(VOCABULARY, (self.batch, self.tokens)), (
            torch.arange(self.tokens) < lengths
        ).long()


def transformer(
    kind: type, config: transformers.PretrainedConfig, *names: str
) -> Callable[[str], torch.nn.Module]:
    return lambda attention: FirstOutput(
        kind.from_config(copy.deepcopy(config), attn_implementation=attention), names
    )


def vision(name: str) -> Callable[[str], torch.nn.Module]:
    return lambda attention: torchvision.models.get_model(name)


def from_timm(name: str) -> Callable[[str], torch.nn.Module]:
    return lambda attention: timm.create_model(name)


BERT = transformer(transformers.AutoModel, transformers.BertConfig())
VIT = transformer(transformers.AutoModelForImageClassification, transformers.ViTConfig(num_labels=1000))
GPT2 = transformer(transformers.AutoModel, transformers.GPT2Config(use_cache=False))

SUITE = {
    "resnet50-1": Workload(vision("resnet50"), 1),
    "resnet50-32": Workload(vision("resnet50"), 32),
    "bert-1x128": Workload(BERT, 1, 128),
    "bert-32x128": Workload(BERT, 32, 128),
    "vit-1": Workload(VIT, 1),
}
# Other architectures and odd sizes, which show whether gains are general. Fit no cost model to them.
OTHERS = {
    "mobilenet2-1": Workload(vision("mobilenet_v2"), 1),
    "mobilenet3-17": Workload(vision("mobilenet_v3_large"), 17),
    "resnext50-3": Workload(vision("resnext50_32x4d"), 3, pixels=200),
    "convnext-5": Workload(from_timm("convnext_tiny"), 5),
    "gpt2-3x333": Workload(GPT2, 3, 333),
    "bert-7x45": Workload(BERT, 7, 45),
}


def text(family: str, **settings: object) -> Callable[[str], torch.nn.Module]:
    """With the attention that the family prefers."""
    config = transformers.AutoConfig.for_model(family, **settings)
    return lambda attention: FirstOutput(transformers.AutoModel.from_config(copy.deepcopy(config)))


DECODER = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 8, "use_cache": False}
# A survey of architectures, to find the worst gap.
WIDE = {
    **{
        name: Workload(from_timm(name), batch, pixels=pixels)
        for name, batch, pixels in (
            ("efficientnet_b0", 3, 224),
            ("regnety_008", 6, 224),
            ("densenet121", 2, 224),
            ("inception_v3", 1, 299),
            ("vgg11", 2, 224),
            ("ghostnet_100", 5, 224),
            ("resnest14d", 3, 224),
            ("swin_tiny_patch4_window7_224", 2, 224),
            ("mixer_s16_224", 3, 224),
            ("poolformer_s12", 2, 224),
            ("mobilevit_xs", 3, 256),
            ("levit_128s", 5, 224),
            ("pvt_v2_b0", 2, 224),
            ("xcit_nano_12_p16_224", 3, 224),
        )
    },
    "distilbert": Workload(text("distilbert"), 5, 77),
    "albert": Workload(
        text("albert", hidden_size=768, num_attention_heads=12, intermediate_size=3072), 2, 150
    ),
    "deberta": Workload(
        text(
            "deberta-v2",
            hidden_size=384,
            num_attention_heads=6,
            intermediate_size=1536,
            num_hidden_layers=6,
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
            position_buckets=256,
        ),
        3,
        99,
    ),
    "mpnet": Workload(text("mpnet"), 2, 61),
    "modernbert": Workload(text("modernbert", num_hidden_layers=6), 1, 301),
    "llama": Workload(text("llama", num_attention_heads=12, num_key_value_heads=4, **DECODER), 2, 211),
    "gpt-neox": Workload(text("gpt_neox", num_attention_heads=8, **DECODER), 3, 90),
}
# Published models: each one's name on the hub, class, settings and inputs.
PUBLISHED = {
    "minilm": (
        "sentence-transformers/all-MiniLM-L6-v2",
        transformers.AutoModel,
        transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        ),
    ),
    "whisper-tiny": (
        "openai/whisper-tiny",
        transformers.AutoModelForSpeechSeq2Seq,
        transformers.WhisperConfig(use_cache=False),
        "input_features",
        "decoder_input_ids",
    ),
    "detr": ("facebook/detr-resnet-50", transformers.AutoModelForObjectDetection, transformers.DetrConfig()),
    "wav2vec2": (
        "facebook/wav2vec2-base-960h",
        transformers.AutoModelForCTC,
        transformers.Wav2Vec2Config(),
        "input_values",
    ),
}
SEEDED = {name: transformer(*rest) for name, (_, *rest) in PUBLISHED.items()}
MODELS = {
    "minilm": Workload(SEEDED["minilm"], 8, 64),
    "whisper-tiny": Workload(SEEDED["whisper-tiny"], 1, 16, signal=(80, 3000)),
    "detr": Workload(SEEDED["detr"], 1, pixels=320),
    "wav2vec2": Workload(SEEDED["wav2vec2"], 1, signal=(32000,)),
}
WORKLOADS = SUITE | OTHERS | WIDE | MODELS

_TOKENS = np.random.default_rng(0).integers(1, 100, (8, 64))
_SENTENCES = {
    "input_ids": _TOKENS + 2000,
    "attention_mask": np.ones_like(_TOKENS),
    "token_type_ids": _TOKENS * 0,
}
_PHONEMES = {"input": _TOKENS[:1], "input_lengths": np.array([64]), "scales": np.array([0, 1, 0], np.float32)}
# Published ONNX files, as they are: each one's place on the hub, and inputs.
FILES = {
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", _SENTENCES),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", _PHONEMES),
}


def with_published_weights(name: str) -> torch.nn.Module:
    source, kind, _, *names = PUBLISHED[name]
    model = kind.from_pretrained(source)
    model.config.use_cache = False
    return FirstOutput(model, tuple(names)).eval()


def seeded_model(workload: Workload, attention: str) -> torch.nn.Module:
    """No parameter keeps a value such as 0 or 1 that an exporter could fold away."""
    torch.manual_seed(0)
    model = workload.build(attention)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1 or not parameter.any():
                parameter.add_(torch.randn_like(parameter) * 0.02)
        # Batch norms need the statistics of their inputs, or activations outgrow float16.
        norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.mul_(0.3)
            norm.bias.add_(0.3)  # Without this, a random network amplifies every rounding.
        if norms:
            model.train()(torch.randn(8, 3, workload.pixels, workload.pixels))
    return model.eval().half()


def download(name: str, folder: Path) -> None:
    """As `export`, with the result of ONNX Runtime's CPU provider, and how far its optimiser moves that."""
    *source, inputs = FILES[name]
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(huggingface_hub.hf_hub_download(*source), folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    np.savez(folder / "inputs.npz", **inputs)
    plain, optimized = (
        onnxruntime.InferenceSession(folder / "model.onnx", x).run(None, inputs)[0] for x in (options, None)
    )
    # A last bit can tip a quantised activation into the next code, and later layers magnify that.
    np.save(folder / "noise.npy", np.linalg.norm(optimized - plain) / np.linalg.norm(plain))
    np.save(folder / "expected.npy", plain)


def export(name: str, attention: str, folder: Path) -> None:
    """Writes the float16 model, its inputs, and PyTorch's float32 result on the CPU."""
    if name in FILES:
        return download(name, folder)
    torch.set_num_threads(2)  # Several exports run at once.
    workload = WORKLOADS[name]
    model = seeded_model(workload, attention)
    inputs = workload.inputs()
    names = [f"input{i}" for i in range(len(inputs))]
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, inputs, folder / "model.onnx", input_names=names, verbose=False)
        expected = model.float()(*(x.float() if x.is_floating_point() else x for x in inputs))
    np.savez(folder / "inputs.npz", **{name: x.numpy() for name, x in zip(names, inputs, strict=True)})
    np.save(folder / "expected.npy", expected.numpy())
