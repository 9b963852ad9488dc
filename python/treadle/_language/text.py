"""A model's tokenizer and chat template."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from treadle._core import InputError
from treadle._language.files import Source


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class Text:
    def __init__(self, source: Source) -> None:
        path = source.folder / "tokenizer.json"
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:
            raise InputError(f"cannot read '{path}': {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._special = {
            x.content: i for i, x in self._tokenizer.get_added_tokens_decoder().items() if x.special
        }

        settings = source.settings("special_tokens_map.json") | source.settings("tokenizer_config.json")
        self._named = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, (str, dict))
        }
        file = source.folder / "chat_template.jinja"
        template = file.read_text("utf-8-sig") if file.exists() else settings.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        self.template: str | None = template

    @property
    def end_token(self) -> int | None:
        token: int | None = self._tokenizer.token_to_id(self._named.get("eos_token") or "")
        return token

    def encode(self, text: str, *, framed: bool = True) -> list[int]:
        """With `framed`, it adds the tokens that the model expects around a plain text."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid text: {error}") from error
        return list(self._tokenizer.encode(text, add_special_tokens=framed).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """What a message says stays text, even where it spells one of the template's own tokens."""
        names = sorted(self._special, key=len, reverse=True)
        special = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
        if not any(special.search(message["content"]) for message in messages):
            return self.encode(self._render(messages), framed=False)

        # A non-character after a token's first letter hides it until the rendered text has been cut.
        hidden = [
            {**x, "content": special.sub(lambda m: f"{m[0][0]}\uffff{m[0][1:]}", x["content"])}
            for x in messages
        ]
        tokens = []
        self._tokenizer.encode_special_tokens = True
        try:
            for i, piece in enumerate(special.split(self._render(hidden))):
                tokens += (
                    [self._special[piece]]
                    if i % 2
                    else self.encode(piece.replace("\uffff", ""), framed=False)
                )
        finally:
            self._tokenizer.encode_special_tokens = False
        return tokens

    @functools.cached_property
    def _compiled_template(self) -> Template:
        if self.template is None:
            raise InputError("the model has no chat template, so it takes plain text only")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False, **options}
        )
        helpers: dict[str, Any] = {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        # These tags only mark the answers, for training.
        template = re.sub(r"(\{%-?\s*)(end)?generation\b", r"\1\2with", self.template)
        return environment.from_string(template, helpers)

    def _render(self, messages: Sequence[Mapping[str, str]]) -> str:
        try:
            return self._compiled_template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None, **self._named
            )
        except TemplateError as error:
            raise InputError(f"the chat template fails: {error}") from error

    def reader(self, prompt: list[int]) -> Reader:
        return Reader(self._tokenizer, prompt)


class Reader:
    """Turns an answer's tokens into text, in whole characters."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int]) -> None:
        self._tokenizer = tokenizer
        # What comes before decides whether the first word starts with a space.
        self._stream = DecodeStream(prompt[-8:], skip_special_tokens=True)
        self._waiting: list[int] = []

    def add(self, token: int) -> str:
        piece: str | None = self._stream.step(self._tokenizer, token)
        self._waiting = [] if piece else [*self._waiting, token]
        return piece or ""

    def rest(self) -> str:
        """What is left of an answer that ended inside a character."""
        return str(self._tokenizer.decode(self._waiting))
