"""Published models, unmodified, against the CPU."""

import pytest
import torch
import transformers
from compare import DEVICE, moved, relative_error

large = pytest.mark.conformance


def text(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    sentences = ["translate English to German: The loom stands by the window.", "A treadle is a lever that"]
    return dict(
        tokenizer(
            sentences, padding=True, padding_side="left" if "gpt" in name else "right", return_tensors="pt"
        )
    )


def image(name):
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def sound(name):
    tone = (torch.arange(32_000) ** 1.2 / 90).sin().numpy()
    return dict(
        transformers.AutoFeatureExtractor.from_pretrained(name)(
            tone, sampling_rate=16_000, return_tensors="pt"
        )
    )


MODELS = [
    pytest.param("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, text),
    pytest.param("openai-community/gpt2", transformers.AutoModelForCausalLM, text, marks=large),
    pytest.param("google-bert/bert-base-uncased", transformers.AutoModelForMaskedLM, text, marks=large),
    pytest.param("google-t5/t5-small", transformers.AutoModelForSeq2SeqLM, text, marks=large),
    pytest.param("openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq, sound, marks=large),
    pytest.param(
        "google/vit-base-patch16-224", transformers.AutoModelForImageClassification, image, marks=large
    ),
    pytest.param("microsoft/resnet-50", transformers.AutoModelForImageClassification, image, marks=large),
]


@torch.no_grad()
@pytest.mark.parametrize(("name", "kind", "make_inputs"), MODELS, ids=[case.values[0] for case in MODELS])
def test_pretrained(name, kind, make_inputs):
    reference, inputs = kind.from_pretrained(name).eval(), make_inputs(name)
    model = moved(reference)
    once = inputs | (
        {"decoder_input_ids": torch.ones(len(next(iter(inputs.values()))), 3).long()}
        if reference.config.is_encoder_decoder
        else {}
    )
    want = reference(**once)[0]
    assert relative_error(model(**moved(once))[0], want) < 1e-4
    assert relative_error(torch.compile(model, backend="treadle")(**moved(once))[0], want) < 1e-4
    if reference.can_generate():
        tokens = reference.generate(**inputs, max_new_tokens=12, do_sample=False).tolist()
        assert model.generate(**moved(inputs), max_new_tokens=12, do_sample=False).tolist() == tokens
        model.forward = torch.compile(model.forward, backend="treadle")
        assert model.generate(**moved(inputs), max_new_tokens=12, do_sample=False).tolist() == tokens
    assert next(model.parameters()).device.type == DEVICE
