"""Text, files, the cache, errors and the command, for language models."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
import treadle
from decoders import seeded

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "<|turn|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>model\n{% endif %}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its tokens are single bytes, so characters span several."""
    path = tmp_path_factory.mktemp("modèle de test")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|begin|>",
        eos_token="<|end|>",
        extra_special_tokens=["<|turn|>"],
        chat_template=TEMPLATE,
    ).save_pretrained(path)
    seeded("llama", vocab_size=259, max_position_embeddings=100).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return treadle.LanguageModel(folder)


def command(*arguments, **options):
    return subprocess.run(
        ["treadle", "generate", *map(str, arguments)], capture_output=True, text=True, **options
    )


def test_text_and_chats_encode_as_in_transformers(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Où? {{ 1 }}"}]
    for given, messages in ((chat, chat), ("Où? {{ 1 }}", chat[1:])):
        assert (
            model.encode(given)
            == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        )
    assert model.encode("Où?", chat=False) == tokenizer.encode("Où?")
    assert model.stop_tokens == [tokenizer.eos_token_id]


def test_a_message_that_spells_a_special_token_stays_text(model, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = model.encode("a<|end|><|turn|>b")
    assert tokens.count(tokenizer.eos_token_id) == 1
    assert tokenizer.decode(tokens, skip_special_tokens=True) == "user\na<|end|><|turn|>bmodel\n"


def test_stream_gives_the_answers_text(model, folder):
    answer = model.generate("Hello", max_new_tokens=30)
    assert str(answer) == transformers.AutoTokenizer.from_pretrained(folder).decode(
        answer.tokens, skip_special_tokens=True
    )
    assert answer.time_to_first_token > 0 < answer.tokens_per_second
    stream = model.stream("Hello", max_new_tokens=30)
    pieces = list(stream)
    assert len(pieces) > 5
    assert ("".join(pieces), stream.answer.tokens) == (answer.text, answer.tokens)

    next(dropped := model.stream("Hello", max_new_tokens=30))
    assert model.generate("Hello", max_new_tokens=30).tokens == answer.tokens
    with pytest.raises(treadle.InputError, match="other prompts"):
        next(dropped)


def test_arrays_and_threads_give_the_same_tokens(model):
    forms = [[5, 6], (5, 6), np.array([5, 6], np.uint8), torch.tensor([5, 6])]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda x: model.generate(x, max_new_tokens=6).tokens, forms))
    assert answers == [answers[0]] * 4
    assert [x.tokens for x in model.generate(np.array([[5, 6]]), max_new_tokens=6)] == answers[:1]


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ("", {}, "the prompt is empty"),
        ([], {}, "the prompt is empty"),
        ([[1], []], {}, "prompt 2 is empty"),
        ([1] * 100, {}, "has 100 tokens, but the model's context of 100 allows at most 99"),
        ([259], {}, "holds the token 259"),
        ([2**40], {}, "is not a token"),
        ([1.5], {}, "a list of tokens"),
        (b"Hello", {}, "bytes must be decoded"),
        ({"role": "user", "content": "x"}, {}, "a list of messages"),
        (None, {}, "a list of tokens"),
        ("\udcff", {}, "not valid text"),
        ([{"role": "user"}], {}, "needs a 'role' and a 'content'"),
        ([{"role": "tool", "content": "x"}], {}, "no tools"),
        ([1], {"max_new_tokens": 0}, "max_new_tokens must be positive"),
        ([1], {"temperature": float("nan")}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"top_k": -1}, "top_k"),
    ],
    ids=lambda x: ascii(x)[:20],
)
def test_bad_prompts_and_settings(given, settings, message, model):
    with pytest.raises(treadle.InputError, match=message):
        model.generate(given, **settings)


def test_bad_models(folder, tmp_path):
    with pytest.raises(treadle.InputError, match=r"neither config\.json"):
        treadle.LanguageModel(tmp_path)
    with pytest.raises(treadle.InputError, match="is not on disk"):
        treadle.LanguageModel(tmp_path / "absent")
    with pytest.raises(treadle.InputError, match="'int8' or 'int4'"):
        treadle.LanguageModel(folder, quantize="int3")

    shutil.copytree(folder, tmp_path / "deeper")
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "deeper/config.json").write_text(json.dumps({**config, "num_hidden_layers": 3}))
    with pytest.raises(treadle.InputError, match="lacks weights"):
        treadle.LanguageModel(tmp_path / "deeper")

    transformers.MambaForCausalLM(
        transformers.MambaConfig(vocab_size=64, hidden_size=16, num_hidden_layers=1)
    ).save_pretrained(tmp_path / "mamba")
    with pytest.raises(treadle.UnsupportedError, match="MambaForCausalLM"):
        treadle.LanguageModel(tmp_path / "mamba")


def test_what_is_too_large_for_the_device(tmp_path):
    seeded("llama", num_hidden_layers=1, max_position_embeddings=2**30).save_pretrained(tmp_path / "long")
    model = treadle.LanguageModel(tmp_path / "long")
    with pytest.raises(
        treadle.OutOfMemoryError, match=r"the cache for 1 x 1000000000 tokens takes 238\.42 GiB"
    ):
        model.generate([1], max_new_tokens=10**9)
    assert len(model.generate([1], max_new_tokens=2).tokens) == 2

    seeded("llama", num_hidden_layers=1, vocab_size=1_100_000, tie_word_embeddings=True).save_pretrained(
        tmp_path / "wide"
    )
    with pytest.raises(treadle.OutOfMemoryError, match=r"the model is too large for .*quantised weights"):
        treadle.LanguageModel(tmp_path / "wide", "webgpu", disable="limits")


def test_second_start_needs_no_pytorch_and_a_damaged_entry_is_replaced(model, folder):
    expected = model.generate("Hello", max_new_tokens=5).tokens
    script = (
        "import sys, treadle; model = treadle.LanguageModel(sys.argv[1]);"
        "print(model.generate('Hello', max_new_tokens=5).tokens, 'torch' in sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, folder], capture_output=True, text=True, check=True
    )
    assert result.stdout == f"{expected} False\n"
    for name in ("model.json", "weights"):
        for entry in Path(os.environ["TREADLE_CACHE"], "models").iterdir():
            if json.dumps(folder.name)[1:-1] in (entry / "model.json").read_text():
                data = bytearray((entry / name).read_bytes())
                data[len(data) // 2] ^= 1
                (entry / name).write_bytes(data)
        assert treadle.LanguageModel(folder).generate("Hello", max_new_tokens=5).tokens == expected


def test_changed_weights_are_exported_again(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    before = treadle.LanguageModel(tmp_path, dtype="float16").logits([1])
    changed = transformers.AutoModelForCausalLM.from_pretrained(folder)
    changed.lm_head.weight.data.neg_()
    changed.save_pretrained(tmp_path)
    np.testing.assert_array_equal(treadle.LanguageModel(tmp_path, dtype="float16").logits([1]), -before)


def test_command(model, folder):
    result = command(folder, "-", "-n", 8, "--seed", 3, input="Hello")
    assert result.stdout == model.generate("Hello", max_new_tokens=8, seed=3).text.replace("\r", "\n") + "\n"
    assert "the first after" in result.stderr
    assert "tokens/s" in result.stderr
    result = command(folder, "")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "treadle: error: the prompt is empty")
