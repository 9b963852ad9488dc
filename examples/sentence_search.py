"""Ranks sentences against a query with all-MiniLM-L6-v2. `./dev demo` runs this."""

import argparse
import time
from collections.abc import Sequence

import numpy as np
import treadle
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
QUERY = "How do I make my program run faster?"
SENTENCES = [
    "Profile the code first, then optimise the slowest part.",
    "The cat slept on the warm windowsill all afternoon.",
    "A graphics card can speed up heavy computation.",
    "Knead the dough and let it rise for an hour.",
    "She ran her fastest marathon in Berlin.",
]


def model_path() -> str:
    return hf_hub_download(MODEL, "onnx/model.onnx")


def tokenize(texts: Sequence[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encodings = tokenizer.encode_batch(list(texts))
    return {
        "input_ids": np.array([e.ids for e in encodings], np.int64),
        "attention_mask": np.array([e.attention_mask for e in encodings], np.int64),
        "token_type_ids": np.array([e.type_ids for e in encodings], np.int64),
    }


def pool(states: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float64]:
    """One unit vector for each sentence: the direction of the mean of its tokens."""
    sums = (states * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--driver", help="vulkan, webgpu or a device's id")
    arguments = parser.parse_args()
    path = model_path()
    inputs = tokenize([arguments.query, *arguments.sentences])

    start = time.perf_counter()
    model = treadle.load(path, arguments.driver)
    model.run(inputs)
    ready = time.perf_counter()
    states = model.run(inputs)["last_hidden_state"]
    done = time.perf_counter()

    query, *embeddings = pool(states, inputs["attention_mask"])
    print(f"Query: {arguments.query}")
    for score, sentence in sorted(
        zip(np.array(embeddings) @ query, arguments.sentences, strict=True), reverse=True
    ):
        print(f"{score:7.3f}  {sentence}")
    print(f"Device: {model.device.name} ({model.device.id})")
    print(f"Time: {1000 * (done - ready):.1f} ms a run, after {ready - start:.2f} s to load and compile")


if __name__ == "__main__":
    try:
        main()
    except treadle.Error as error:
        raise SystemExit(f"error: {error}") from None
