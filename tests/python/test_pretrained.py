"""Published models with their real weights, against ONNX Runtime's CPU provider."""

import subprocess
import sys
import warnings

import huggingface_hub
import numpy as np
import onnx
import pytest
import sentence_search
import treadle
from harness import DRIVERS, integers, load, onnxruntime_cpu, provider_session


@pytest.mark.in_turns
def test_minilm_embeddings(driver):
    inputs = sentence_search.tokenize([sentence_search.QUERY, *sentence_search.SENTENCES])
    (got,) = load(sentence_search.model_path(), driver).run(inputs).values()
    (want,) = onnxruntime_cpu(sentence_search.model_path(), inputs)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)
    embeddings = (sentence_search.pool(states, inputs["attention_mask"]) for states in (got, want))
    np.testing.assert_allclose(*embeddings, rtol=0, atol=1e-4)


@pytest.mark.in_turns
@pytest.mark.parametrize("most_tokens", [36, pytest.param(2048, marks=pytest.mark.conformance)])
def test_minilm_at_twenty_sizes_compiles_few_variants(most_tokens, driver):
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
    for batch, length in (size for size in sizes if np.prod(size) <= most_tokens):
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


def assert_as_onnxruntime(path, all_inputs, driver, tolerance=1e-4):
    """Directly and through the provider, at the scale of each output."""
    model, session = load(path, driver), provider_session(path, driver)
    for inputs in all_inputs:
        wanted = onnxruntime_cpu(path, inputs)
        for results in (model.run(inputs).values(), session.run(None, inputs)):
            for got, want in zip(results, wanted, strict=True):
                scale = float(np.abs(want).max())
                print(f"{driver}: largest difference {np.abs(got - want).max():.1e} of {scale:.1f}")
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(scale, 1))


def sentences():
    return sentence_search.tokenize([sentence_search.QUERY, *sentence_search.SENTENCES[:2]])


@pytest.mark.conformance
@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
def test_minilm_from_the_transformer_optimiser(half, driver, tmp_path):
    from onnxruntime.transformers import optimizer

    model = optimizer.optimize_model(str(sentence_search.model_path()), "bert", 12, 384, opt_level=0)
    assert model.get_fused_operator_statistics()["Attention"] == 6
    if half:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(tmp_path / "model.onnx"))
    assert_as_onnxruntime(tmp_path / "model.onnx", [sentences()], driver, 4e-3 if half else 1e-4)


@pytest.mark.conformance
def test_quantised_minilm(driver, tmp_path):
    """A last bit can tip an activation into the next code, and later layers magnify that. So the whole model
    is held to its embeddings, and its parts to rounding, given ONNX Runtime's codes."""
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    inputs = sentences()
    want = sentence_search.pool(*onnxruntime_cpu(path, inputs), inputs["attention_mask"])
    for results in (
        load(path, driver).run(inputs).values(),
        provider_session(path, driver).run(None, inputs),
    ):
        assert (sentence_search.pool(*results, inputs["attention_mask"]) * want).sum(1).min() > 0.995

    model = onnx.load(path)
    quantisers = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(
        onnx.helper.make_empty_tensor_value_info(name) for node in quantisers for name in node.output
    )
    onnx.save(model, tmp_path / "all.onnx")
    wanted = onnxruntime_cpu(tmp_path / "all.onnx", inputs)
    for node, codes in zip(quantisers, wanted[1::3], strict=True):
        name = node.output[0]
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"{name}!", 2, codes.shape))
        inputs[f"{name}!"] = codes
        for reader in model.graph.node:
            reader.input[:] = [f"{name}!" if x == name else x for x in reader.input]
    for got, want in zip(load(model, driver).run(inputs).values(), wanted, strict=True):
        if want.dtype == np.uint8:
            assert np.abs(got.astype(int) - want).max() <= 1
        else:
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


@pytest.mark.conformance
def test_piper_voice(driver):
    path = huggingface_hub.hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    quiet = np.array([0, 1, 0], np.float32)
    all_inputs = [
        {"input": integers(1, 100, 1, n), "input_lengths": np.array([n]), "scales": quiet} for n in (12, 17)
    ]
    assert_as_onnxruntime(path, all_inputs, driver)


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["whisper-tiny", "detr", "wav2vec2"])
def test_speech_and_detection(name, tmp_path):
    import torch
    import workloads

    workload = workloads.WORKLOADS[name]
    torch.manual_seed(0)
    given = [x.float() if x.is_floating_point() else x for x in workload.inputs()]
    names = [f"input{i}" for i in range(len(given))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = workloads.with_published_weights(name)
        torch.onnx.export(model, tuple(given), tmp_path / "model.onnx", input_names=names, verbose=False)
    for driver in DRIVERS:
        inputs = {name: x.numpy() for name, x in zip(names, given, strict=True)}
        assert_as_onnxruntime(tmp_path / "model.onnx", [inputs], driver)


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
