"""Times decoding beside its peers, in float16, on models with seeded weights; or measures perplexity."""

import argparse
import json
import multiprocessing
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import decode_peers
import numpy as np
import onnx_decoders
import runners
import torch
import transformers
import treadle

_FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
MODELS = {
    "qwen2.5-0.5b": ("qwen2", (151936, 896, 4864, 24, 14, 2), True),
    "llama-3.2-1b": ("llama", (128256, 2048, 8192, 16, 32, 8), True),
    "llama-3.1-8b": ("llama", (128256, 4096, 14336, 32, 32, 8), False),
    "smollm2-135m": ("llama", (49152, 576, 1536, 30, 9, 3), True),
    "tiny": ("qwen2", (1024, 128, 256, 2, 4, 2), True),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOST_SHORTFALL = 0.05
Figures = Iterator[tuple[str, float]]


def round_to_four_bits(weights: torch.Tensor) -> None:
    """Quantising then loses nothing, so one check serves all. A deep seeded model magnifies any loss."""
    blocks = weights.view(-1, 32)
    scales = (blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8).bfloat16().to(weights.dtype)
    blocks.div_(scales).round_().clamp_(-8, 7).mul_(scales)


def save(name: str, folder: Path, with_onnx: bool) -> None:
    family, sizes, tied = MODELS[name]
    if not (folder / "config.json").exists():
        config = transformers.AutoConfig.for_model(
            family,
            **dict(zip(_FIELDS, sizes, strict=True)),
            tie_word_embeddings=tied,
            max_position_embeddings=32768,
        )
        torch.manual_seed(0)
        with torch.device(DEVICE):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
        for weights in model.parameters():
            if weights.ndim == 2:
                round_to_four_bits(weights.detach())
        model.save_pretrained(folder)
    if with_onnx and not (folder / "onnx").exists():
        (folder / "onnx").mkdir()
        onnx_decoders.save_fused(
            decode_peers.load(folder, "cpu"), folder / "onnx" / "model.onnx", np.float16, 4096
        )


def prompt(length: int, seed: int = 0) -> list[int]:
    return np.random.default_rng(seed).integers(0, 1024, length).tolist()


def shortfall(reference: Any, given: list[int], tokens: list[int]) -> float:  # noqa: ANN401
    """By how many deviations the worst token is below the likeliest, in transformers' logits."""
    logits = (
        reference(torch.tensor([given + tokens[:-1]], device=DEVICE), logits_to_keep=len(tokens))
        .logits[0]
        .float()
    )
    gaps = (logits.amax(1) - logits[range(len(tokens)), tokens]) / logits.std(1)
    return float(gaps.max())


def time_treadle(contestant: str, folder: Path, options: argparse.Namespace) -> Figures:
    driver, _, quantize = contestant.partition("-")
    model = treadle.LanguageModel(folder, driver, quantize=quantize or None)
    reference = decode_peers.load(folder, DEVICE)

    def answers(prompts: list[list[int]], count: int) -> list[treadle.Answer]:
        runs = [model.generate(prompts, max_new_tokens=count, stop_tokens=[])[-1] for _ in range(4)][1:]
        gap = shortfall(reference, prompts[-1], runs[0].tokens)
        assert gap < MOST_SHORTFALL, f"wrong tokens: {gap:.3f} deviations from the best"
        return runs

    def rate(prompts: list[list[int]]) -> float:
        return len(prompts) * statistics.median(x.tokens_per_second for x in answers(prompts, options.tokens))

    yield "tokens/s", rate([prompt(options.tokens)])
    yield "device MiB", model.statistics().device_bytes / 2**20
    if options.profile:
        print(model.profile(1, 2 * options.tokens))
    if options.brief:
        return
    yield "tokens/s at batch 16", rate([prompt(options.tokens, seed) for seed in range(16)])
    yield "tokens/s after 8,192", rate([prompt(8192)])
    yield (
        "first token after 2,048 (ms)",
        1000 * statistics.median(x.time_to_first_token for x in answers([prompt(2048)], 1)),
    )


def time_peer(contestant: str, folder: Path, options: argparse.Namespace) -> Figures:
    decode = decode_peers.PEERS[contestant](folder, DEVICE, 2 * options.tokens)
    runs = [decode(prompt(options.tokens), options.tokens) for _ in range(3)][1:]
    reference = decode_peers.load(folder, DEVICE)
    gap = shortfall(reference, prompt(options.tokens), runs[-1][0])
    yield (
        "tokens/s" if gap < MOST_SHORTFALL else f"tokens/s, WRONG by {gap:.3f}",
        max(rate for _, rate in runs),
    )
    if contestant == "transformers" and not options.brief:
        long = torch.tensor([prompt(2048)], device=DEVICE)
        yield (
            "first token after 2,048 (ms)",
            runners.median_milliseconds(lambda: int(reference(long, logits_to_keep=1).logits.argmax()), 0.3),
        )


def measure(contestant: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    figures = {}
    for label, figure in (time_peer if contestant in decode_peers.PEERS else time_treadle)(
        contestant, folder, options
    ):
        print(f"{folder.name:14} {contestant:14} {label:30} {figure:9.1f}", flush=True)
        figures[label] = figure
    return figures


def perplexity(name: str, text: str, count: int) -> None:
    """Of the text's first `count` tokens, in windows of 512."""
    for quantize in (None, "int8", "int4"):
        model = treadle.LanguageModel(name, dtype="float32", quantize=quantize)
        tokens = model.encode(text, chat=False)[:count]
        windows = [tokens[start : start + 512] for start in range(0, len(tokens) - 1, 512)]
        losses = [
            torch.nn.functional.cross_entropy(
                torch.from_numpy(model.logits(x[:-1])), torch.tensor(x[1:]), reduction="none"
            )
            for x in windows
        ]
        print(
            f"{name} {quantize or 'float32'}: {torch.cat(losses).mean().exp():.2f} over {len(tokens)} tokens",
            flush=True,
        )


def main() -> int:
    drivers = list(dict.fromkeys(device.driver for device in treadle.devices()))
    everyone = [
        *drivers,
        *(f"{driver}-int{bits}" for driver in drivers for bits in (8, 4)),
        *decode_peers.PEERS,
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS)[:2], help=f"any of {list(MODELS)}")
    parser.add_argument("--contestants", nargs="+", choices=everyone, default=[*drivers, *decode_peers.PEERS])
    parser.add_argument("--tokens", type=int, default=128, help="in the prompt, and in the answer")
    parser.add_argument("--brief", action="store_true", help="leave out the batch and the long prompts")
    parser.add_argument("--profile", action="store_true", help="also show the launches of a step")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="where models are kept")
    parser.add_argument("--json", type=Path, help="write every measurement here")
    parser.add_argument(
        "--perplexity", type=Path, metavar="TEXT", help="measure it on this file, for published models"
    )
    options = parser.parse_args()
    results = {}
    for name in options.models:
        if options.perplexity:
            perplexity(name, options.perplexity.read_text("utf-8"), 2048)
            continue
        save(name, options.folder / name, "ort" in options.contestants)
        for contestant in options.contestants:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results[f"{name} {contestant}"] = pool.submit(
                    measure, contestant, options.folder / name, options
                ).result()
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
