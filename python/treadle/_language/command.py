"""`treadle generate`."""

import argparse
import os
import sys
from collections.abc import Sequence

from treadle._core import Error
from treadle._language.files import DTYPES
from treadle._language.model import LanguageModel, Prompt, Settings


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("treadle generate", description="Generate text with a language model.")
    add = parser.add_argument
    add("model", help="a name on the Hugging Face Hub, a folder, or an ONNX decoder")
    add(
        "prompts",
        nargs="+",
        metavar="prompt",
        help="several run as one batch; - reads one from standard input",
    )
    add("-d", "--driver", help="cuda, vulkan, webgpu or a device's id")
    add("--dtype", choices=DTYPES, help="by default, that of the weights")
    add("--quantize", choices=("int8", "int4"), help="store the weights in fewer bits")
    add("-n", "--max-new-tokens", type=int, default=256, metavar="N", help="256 by default")
    add(
        "-t",
        "--temperature",
        type=float,
        metavar="T",
        help="0 takes the likeliest token; 1 by default with the next three",
    )
    add("--top-k", type=int, default=0, metavar="K", help="draw from the K likeliest tokens")
    add(
        "--top-p",
        type=float,
        default=1,
        metavar="P",
        help="draw from the likeliest tokens whose chances reach P",
    )
    add("--seed", type=int, help="the same seed draws the same tokens")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--system", metavar="TEXT", help="a system message, for a chat model")
    form.add_argument("--raw", action="store_true", help="continue the text, with no chat template")
    add("--profile", action="store_true", help="also show the device's time for each launch of a step")
    return parser


def _run(given: argparse.Namespace) -> None:
    texts = [sys.stdin.read().removeprefix("\ufeff") if text == "-" else text for text in given.prompts]
    prompts: list[Prompt] = [
        [{"role": "system", "content": given.system}, {"role": "user", "content": text}]
        if given.system and text
        else text
        for text in texts
    ]
    settings = Settings(
        max_new_tokens=given.max_new_tokens,
        temperature=given.temperature,
        top_k=given.top_k,
        top_p=given.top_p,
        seed=given.seed,
        chat=not given.raw,
    )
    model = LanguageModel(given.model, given.driver, dtype=given.dtype, quantize=given.quantize)
    if len(prompts) == 1:
        stream = model.stream(prompts[0], **settings)
        for piece in stream:
            print(piece, end="", flush=True)
        print(flush=True)
        answers = [stream.answer]
    else:
        answers = model.generate(prompts, **settings)
        print(*(f"[{i}] {answer}" for i, answer in enumerate(answers, 1)), sep="\n\n", flush=True)

    longest = max(answers, key=lambda answer: len(answer.tokens))
    cut = any(answer.finish_reason == "length" for answer in answers)
    print(
        f"{sum(len(answer.tokens) for answer in answers)} tokens on {model.device.id}: the first after "
        f"{longest.time_to_first_token * 1000:.0f} ms, then {longest.tokens_per_second:.1f} tokens/s"
        f"{' for each prompt' if len(answers) > 1 else ''}{'; stopped at the limit' if cut else ''}",
        file=sys.stderr,
    )
    if given.profile:
        print(model.profile(len(answers), len(longest.prompt_tokens) + len(longest.tokens)), file=sys.stderr)


def generate(arguments: Sequence[str]) -> int:
    try:
        _run(_parser().parse_intermixed_args(arguments))
    except Error as error:
        print(f"treadle: error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # Python flushes standard output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130
    return 0
