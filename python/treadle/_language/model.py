from __future__ import annotations

import functools
import operator
import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from treadle import _core
from treadle._language import cache, files
from treadle._language.progress import progress
from treadle._saving import names

if TYPE_CHECKING:
    from treadle._language.text import Text

Prompt = str | Sequence[Mapping[str, str]] | Sequence[int]
"""Text, the messages of a chat, or tokens."""


class Settings(TypedDict, total=False):
    max_new_tokens: int
    temperature: float | None
    top_k: int
    top_p: float
    seed: int | None
    stop_tokens: Iterable[int]
    chat: bool
    output_logits: bool


@dataclass
class Answer:
    """It prints as its text."""

    prompt_tokens: list[int]
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    finish_reason: Literal["stop", "length"] | None = None
    time_to_first_token: float = 0
    """In seconds, from the call."""
    tokens_per_second: float = 0
    """Of those after the first."""
    logits: list[NDArray[np.float32]] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass
class Stream:
    """The pieces of an answer's text as they come, while `answer` fills in."""

    answer: Answer
    _pieces: Iterator[str]

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        return next(self._pieces)


def _tokens(values: Iterable[Any]) -> list[int]:
    try:
        if isinstance(values, bytes):
            raise TypeError("bytes must be decoded first")
        tokens = [operator.index(value) for value in values]
    except TypeError as error:
        raise _core.InputError(
            f"a prompt is text, a list of messages or a list of tokens: {error}"
        ) from error
    if any(abs(token) >= 2**31 for token in tokens):
        raise _core.InputError(f"{max(tokens, key=abs)} is not a token")
    return tokens


class LanguageModel:
    """A decoder that is compiled for one device.

    `model` is a name on the Hugging Face Hub, a folder, or an ONNX file. `dtype` is "float32", "float16" or
    "bfloat16"; the default is that of the weights. `quantize` is "int8" or "int4".
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        driver: str | None = None,
        *,
        dtype: str | None = None,
        quantize: str | None = None,
        disable: Iterable[str] = (),
    ) -> None:
        bits = files.weight_bits(quantize)
        source, dtype = files.find_with_dtype(model, dtype)
        self._source = source
        self.context_length = source.context_length()

        def load(path: Path) -> _core.LanguageModel:
            with progress("Loading the weights"):
                return _core.LanguageModel.load(path, driver or "", names(disable), bits, self.context_length)

        self._compiled = load(source.onnx) if source.onnx else cache.load_exported(source.folder, dtype, load)
        self._turn = threading.Lock()
        self.device = self._compiled.device
        self.stop_tokens = self._find_stop_tokens()

    @overload
    def generate(self, prompts: Prompt, /, **settings: Unpack[Settings]) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: Sequence[Prompt], /, **settings: Unpack[Settings]) -> list[Answer]: ...
    def generate(self, prompts: Any, /, **settings: Unpack[Settings]) -> Answer | list[Answer]:
        """Answers a prompt, or each of a list of them. docs/language.md lists the settings."""
        if isinstance(prompts, Iterable) and not isinstance(prompts, (str, bytes, Mapping)):
            prompts = list(prompts)
        first: Any = prompts[0] if isinstance(prompts, list) and prompts else None
        is_batch = isinstance(first, Sequence) or np.ndim(first) > 0
        with self._turn:
            answers, pieces = self._start(prompts if is_batch else [prompts], **settings)
            for _ in pieces:
                pass
        return answers if is_batch else answers[0]

    def stream(self, prompt: Prompt, /, **settings: Unpack[Settings]) -> Stream:
        """Gives the answer's text piece by piece. Any other call on the model ends the stream."""
        with self._turn:
            answers, pieces = self._start([prompt], **settings)
        return Stream(answers[0], pieces)

    def logits(self, text: str | Sequence[int]) -> NDArray[np.float32]:
        """The logits after each token, as [tokens, vocabulary]. No chat template is applied."""
        with self._turn:
            return self._compiled.logits(self.encode(text, chat=False))

    def encode(self, prompt: Prompt, *, chat: bool = True) -> list[int]:
        """The tokens that the model reads for a prompt."""
        given: Any = prompt
        if isinstance(given, str):
            if not given:
                raise _core.InputError("the prompt is empty")
            if not (chat and self._text.template):
                return self._text.encode(given)
            given = [{"role": "user", "content": given}]
        if not (isinstance(given, Sequence) and given and isinstance(given[0], Mapping)):
            return _tokens(given)
        if not all(
            isinstance(x, Mapping) and all(isinstance(x.get(key), str) for key in ("role", "content"))
            for x in given
        ):
            raise _core.InputError("each message needs a 'role' and a 'content', which are text")
        return self._text.encode_chat(given)

    def profile(self, batch: int = 1, length: int = 128) -> _core.Profile:
        """The device's time for each launch of a step, after `length` tokens. It leaves out sampling."""
        with self._turn:
            return self._compiled.profile(batch, length)

    def inspect(self, batch: int = 1) -> _core.Inspection:
        """The graph, the fused groups and the kernels of a step."""
        return self._compiled.inspect(batch)

    def statistics(self) -> _core.Statistics:
        return self._compiled.statistics()

    @functools.cached_property
    def _has_text(self) -> bool:
        return (self._source.folder / "tokenizer.json").exists()

    @functools.cached_property
    def _text(self) -> Text:
        from treadle._language.text import Text

        if not self._has_text:
            raise _core.InputError(
                f"'{self._source.folder}' has no tokenizer.json, so a prompt must be a list of tokens"
            )
        return Text(self._source)

    def _find_stop_tokens(self) -> list[int]:
        settings = [self._source.settings(name) for name in ("generation_config.json", "config.json")]
        settings.append(self._source.settings("genai_config.json").get("model", {}))
        listed: Any = next((x["eos_token_id"] for x in settings if x.get("eos_token_id") is not None), [])
        end = self._text.end_token if self._has_text else None
        return sorted({*np.ravel(listed).tolist(), *([] if end is None else [end])})

    def _start(
        self,
        prompts: list[Prompt],
        max_new_tokens: int = 256,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        chat: bool = True,
        output_logits: bool = False,
    ) -> tuple[list[Answer], Iterator[str]]:
        began = time.perf_counter()
        answers = [Answer(self.encode(prompt, chat=chat)) for prompt in prompts]
        stops = self.stop_tokens if stop_tokens is None else _tokens(stop_tokens)
        if temperature is None:
            temperature = 1 if top_k or top_p != 1 or seed is not None else 0
        generation = progress("Compiling kernels and reading the prompt")(self._compiled.start)(
            [answer.prompt_tokens for answer in answers],
            min(max_new_tokens, self.context_length),
            temperature,
            min(top_k, 2**31),
            top_p,
            (secrets.randbits(64) if seed is None else operator.index(seed)) % 2**64,
            stops,
            output_logits,
        )
        readers = [self._text.reader(answer.prompt_tokens) if self._has_text else None for answer in answers]

        def pieces() -> Iterator[str]:
            while step := self._compiled.next(generation):
                elapsed = time.perf_counter() - began
                for row, (answer, reader, token) in enumerate(
                    zip(answers, readers, step.tokens, strict=True)
                ):
                    if token < 0:
                        continue
                    if answer.tokens:
                        answer.tokens_per_second = len(answer.tokens) / (elapsed - answer.time_to_first_token)
                    else:
                        answer.time_to_first_token = elapsed
                    answer.tokens.append(token)
                    if output_logits:
                        answer.logits.append(step.logits[row])
                    if reader and token not in stops and (piece := reader.add(token)):
                        answer.text += piece
                        yield piece
            for answer, reader in zip(answers, readers, strict=True):
                answer.finish_reason = "stop" if answer.tokens[-1] in stops else "length"
                if reader and (piece := reader.rest()):
                    answer.text += piece
                    yield piece

        return answers, pieces()
