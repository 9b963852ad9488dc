"""Times .treadle files: in Chromium beside onnxruntime-web, and natively beside a load from ONNX."""

import argparse
import gzip
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
import treadle
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/python"))

import browser  # noqa: E402

PEER = "onnxruntime-web@1.31.1"
PEER_FILES = [
    "ort.webgpu.min.mjs",
    "ort-wasm-simd-threaded.asyncify.mjs",
    "ort-wasm-simd-threaded.asyncify.wasm",
]
type Feeds = dict[str, np.ndarray]

# Each gives a function that runs the model once, and gives its first output.
OPENERS = {
    "treadle": """async (url, feeds) => {
      const model = await treadle.load(url);
      return async () => Object.values(await model.run(feeds))[0].data;
    }""",
    "onnxruntime-web": """async (url, feeds, library) => {
      const ort = await import(library);
      const session = await ort.InferenceSession.create(url, { executionProviders: ["webgpu"] });
      const inputs = Object.fromEntries(
        Object.entries(feeds).map(([name, x]) => [name, new ort.Tensor(x.data, x.shape)]));
      return async () => (await session.run(inputs))[session.outputNames[0]].data;
    }""",
}
TIMER = """async ([url, encoded, library, runs]) => {
  const feeds = decode(encoded);
  const times = [];
  let start = performance.now();
  const run = await (OPEN)(url, feeds, library);
  let data;
  for (let i = 0; i <= runs; i++) {
    data = await run();
    times.push(performance.now() - start);
    start = performance.now();
  }
  const { vendor, architecture } = (await navigator.gpu.requestAdapter()).info;
  return [times, Array.from(data.slice(-50000)), `${vendor} ${architecture}`];
}"""


class Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "distilbert/distilgpt2"
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x, use_cache=False).logits


def onnx_model(name: str, folder: Path) -> tuple[Path, Feeds]:
    torch.manual_seed(0)
    ids = torch.randint(1000, 30000, (1, 16))
    if name == "minilm":
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        return path, {key: x.numpy() for key, x in feeds.items()}
    module = Logits() if name == "distilgpt2" else timm.create_model("resnet18.a1_in1k", pretrained=True)
    x = ids if name == "distilgpt2" else torch.randn(1, 3, 224, 224)
    torch.onnx.export(
        module.eval(),
        (x,),
        path := folder / f"{name}.onnx",
        input_names=["x"],
        external_data=False,
        verbose=False,
    )
    return path, {"x": x.numpy()}


def check(got: Any, want: np.ndarray) -> None:  # noqa: ANN401
    tail = want.ravel()[-50000:]
    np.testing.assert_allclose(np.ravel(got)[-50000:], tail, rtol=0, atol=1e-4 * np.abs(tail).max())


def time_natively(path: Path, feeds: Feeds, want: np.ndarray) -> str:
    loads, firsts = [], []
    for _ in range(6):
        start = time.perf_counter()
        model = treadle.load(path)
        loads.append(time.perf_counter() - start)
        got = model.run(feeds)
        firsts.append(time.perf_counter() - start)
        check(got[model.outputs[0].name], want)
    load, first = (statistics.median(times[1:]) for times in (loads, firsts))
    return f"load {load:.2f} s, first result {first:.2f} s, on {model.device.id}"


def time_in_browser(
    contestant: str, path: Path, feeds: Feeds, want: np.ndarray, library: str, runs: int
) -> str:
    with browser.launch() as fresh:
        arguments = [browser.publish(path), browser.encode(feeds), library, runs]
        timer = TIMER.replace("OPEN", OPENERS[contestant])
        (first, *rest), got, adapter = browser.call(timer, arguments, browser.new_page(fresh))
    check(got, want)
    size, later = path.stat().st_size / 1e6, statistics.median(rest)
    return f"{size:.1f} MB, first result {first / 1e3:.1f} s, then {later:.1f} ms, on {adapter}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet18", "distilgpt2"])
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", ROOT / "build/peer", PEER], check=True
    )
    peer = ROOT / "build/peer/node_modules/onnxruntime-web/dist"
    for name, files in (
        ("treadle", [browser.WEB / "dist/treadle.js"]),
        (PEER, [peer / x for x in PEER_FILES]),
    ):
        print(f"{name}: {sum(len(gzip.compress(x.read_bytes())) for x in files) / 1e3:.1f} KB gzipped")
    library = f"{browser.publish(peer)}/{PEER_FILES[0]}"
    for name in given.models:
        with tempfile.TemporaryDirectory() as scratch:
            source, feeds = onnx_model(name, Path(scratch))
            want = onnxruntime.InferenceSession(source).run(None, feeds)[0]
            treadle.compile(source, portable := Path(scratch, "portable.treadle"))
            treadle.load(source).save(saved := Path(scratch, "saved.treadle"))
            for label, path in (("ONNX", source), ("graph", portable), ("plan", saved)):
                print(f"{name}, from its {label}: {time_natively(path, feeds, want)}", flush=True)
            for contestant, path in zip(OPENERS, (portable, source), strict=True):
                figures = time_in_browser(contestant, path, feeds, want, library, given.runs)
                print(f"{name}, {contestant}: {figures}", flush=True)


if __name__ == "__main__":
    main()
