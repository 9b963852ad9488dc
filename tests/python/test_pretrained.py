"""Published models with their real weights, against ONNX Runtime's CPU provider."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import sentence_search
import treadle
from harness import DRIVERS, integers, load, onnxruntime_cpu


def test_minilm_embeddings(driver):
    inputs = sentence_search.tokenize([sentence_search.QUERY, *sentence_search.SENTENCES])
    (got,) = load(sentence_search.model_path(), driver).run(inputs).values()
    (want,) = onnxruntime_cpu(sentence_search.model_path(), inputs)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)
    embeddings = (sentence_search.pool(states, inputs["attention_mask"]) for states in (got, want))
    np.testing.assert_allclose(*embeddings, rtol=0, atol=1e-4)


def test_minilm_at_twenty_sizes_compiles_few_variants(driver):
    model = load(sentence_search.model_path(), driver)
    sizes = [(1, n) for n in (1, 2, 5, 16, 33, 64, 127, 512)] + [
        (2, 3),
        (2, 50),
        (3, 7),
        (3, 24),
        (4, 9),
        (5, 31),
    ]
    sizes += [(7, 1), (8, 8), (11, 13), (16, 40), (32, 4), (65, 17)]
    assert len(set(sizes)) == 20
    for batch, length in sizes:
        ids = integers(0, 30000, batch, length)
        mask = (np.arange(length) < integers(1, length + 1, batch, 1)).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        np.testing.assert_allclose(
            *model.run(inputs).values(),
            *onnxruntime_cpu(sentence_search.model_path(), inputs),
            rtol=0,
            atol=1e-4,
        )
    assert model.statistics().plans == 1
    assert model.statistics().most_variants <= 4
    assert max(len(group.variants) for group in model.inspect().groups) <= 4


def test_demo():
    lines = subprocess.run(
        [sys.executable, sentence_search.__file__], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert lines[1].endswith(sentence_search.SENTENCES[0])
    assert [line.split()[0] for line in lines[-2:]] == ["Device:", "Time:"]


@pytest.mark.conformance
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_image_classifier(name, dynamo, tmp_path):
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14), 224, mode="bilinear")
    path = tmp_path / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (images,), path, input_names=["images"], dynamo=dynamo, verbose=False)
    (want,) = onnxruntime_cpu(path, {"images": images.numpy()})
    for driver in DRIVERS:
        (got,) = load(path, driver).run({"images": images.numpy()}).values()
        print(f"{name} on {driver}: largest difference {np.abs(got - want).max():.1e}")
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_language_model_writes_what_transformers_does(name, driver):
    import torch
    import transformers

    model = treadle.LanguageModel(name, driver.driver, dtype="float32")
    text = "Describe, step by step, how a glacier carves a valley."
    answer = model.generate(text, max_new_tokens=64)

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    chat = [{"role": "user", "content": text}]
    encoded = (
        tokenizer.apply_chat_template(chat, add_generation_prompt=True)
        if tokenizer.chat_template
        else tokenizer(text)
    )
    given = torch.tensor([encoded["input_ids"]])
    original = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    expected = original.generate(given, max_new_tokens=64, do_sample=False)[0, given.shape[1] :].tolist()
    assert len(expected) == 64
    assert (answer.tokens, answer.text) == (expected, tokenizer.decode(expected))
