"""Language models on small seeded configs, against transformers on the CPU."""

import copy
import functools
import re

import numpy as np
import onnx_decoders
import onnxruntime
import pytest
import torch
import transformers
import treadle
from decoders import FAMILIES, VOCABULARY, check_steps, logits_of, prompt, seeded
from harness import DRIVERS, EVERY_FEATURE, TARGETS, Target, validate_spirv


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(family, **changes):
        model, folder = seeded(family, **changes), tmp_path_factory.mktemp(family)
        model.save_pretrained(folder)
        return model, folder

    return save


def load(folder, target, **options):
    return treadle.LanguageModel(folder, target.driver, disable=target.disable, **options)


def check(model, reference, prompts, count=4, tolerance=2e-4):
    for answer in model.generate(prompts, max_new_tokens=count, output_logits=True):
        assert len(answer.tokens) == count
        check_steps(answer, reference, tolerance)


def launches(model):
    return sum(len(group.variants[0]) for group in model.inspect().groups)


@pytest.mark.in_turns(every=3)
@pytest.mark.parametrize("family", FAMILIES)
def test_family_matches_transformers_past_its_window(family, saved, driver):
    original, folder = saved(family)
    check(load(folder, driver), functools.partial(logits_of, original), [prompt(5)], count=6)


@pytest.mark.in_turns(always=[Target("webgpu", EVERY_FEATURE)])
@pytest.mark.parametrize("target", [x for x in TARGETS if x.disable], ids=str)
def test_with_fewer_features(target, saved):
    original, folder = saved("qwen2")
    check(
        load(folder, target, dtype="float16"),
        functools.partial(logits_of, original),
        [prompt(9)],
        tolerance=1e-2,
    )


@pytest.mark.in_turns
@pytest.mark.parametrize(("family", "lengths"), [("qwen2", (1, 140, 7)), ("qwen3_moe", (3, 1, 40, 9, 2, 5))])
def test_batch_of_different_lengths(family, lengths, saved, driver):
    original, folder = saved(family)
    check(load(folder, driver), functools.partial(logits_of, original), [prompt(n, seed=n) for n in lengths])


@pytest.mark.in_turns
def test_longer_context_compiles_nothing_and_reuses_memory(saved, driver):
    original, folder = saved("qwen2", num_attention_heads=2, num_key_value_heads=1, head_dim=64)
    model, reference = load(folder, driver), functools.partial(logits_of, original)
    np.testing.assert_allclose(model.logits(prompt(20)), reference(prompt(20)), atol=1e-3)
    # The answer passes the lengths at which the prompt is cut and attention splits.
    check(model, reference, [prompt(1030)])
    before = model.statistics()
    ahead = model.generate(prompt(1030), max_new_tokens=300)
    assert np.argmax(reference(prompt(1030) + ahead.tokens[:-1])[1029:], 1).tolist() == ahead.tokens
    after = model.statistics()
    assert (after.kernels, after.plans) == (before.kernels, before.plans)
    assert after.recordings <= before.recordings + 3
    assert model.generate(prompt(1030), max_new_tokens=9).tokens == ahead.tokens[:9]
    assert model.statistics().allocations == after.allocations


@pytest.mark.parametrize("quantize", [None, "int4"])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_five_launches_a_layer(family, quantize, saved, driver):
    sizes = ({"num_hidden_layers": n, "layer_types": None, "sliding_window": None} for n in (2, 3))
    one, two = (load(saved(family, **size)[1], driver, quantize=quantize) for size in sizes)
    assert launches(two) - launches(one) == 5
    for kernel in two.inspect().kernels if driver.driver == "vulkan" and two.device.software else ():
        validate_spirv(kernel.code)


@pytest.mark.parametrize(("family", "bits"), [("qwen2", 4), ("gpt2", 8), ("qwen3_moe", 4)])
@pytest.mark.in_turns
def test_quantised_weights_that_fit_their_codes_lose_nothing(family, bits, tmp_path, driver):
    original = seeded(family)
    zero = 2 ** (bits - 1)
    with torch.no_grad():
        for name, weights in original.named_parameters():
            if weights.dim() < 2 or name.endswith("mlp.gate.weight"):
                continue
            limit = 128 if re.search("embed_tokens|lm_head|wte", name) else zero
            blocks = (weights.T if ".c_" in name else weights).unflatten(-1, (-1, 32))
            codes = torch.randint(-limit, limit, blocks.shape)
            codes[..., 5] = -limit
            blocks.copy_(codes * (torch.randint(1, 3, (*blocks.shape[:-1], 1)) / 8 / limit))
    original.save_pretrained(tmp_path)
    model = load(tmp_path, driver, quantize=f"int{bits}")
    check(model, functools.partial(logits_of, original), [prompt(11)])
    assert model.inspect().graph.count("unpack") >= 9


def test_a_step_reads_only_the_routed_experts(saved):
    original, folder = saved("qwen3_moe", num_experts=64)
    read = sum(launch.bytes for launch in load(folder, DRIVERS[0]).profile(length=1).launches)
    assert read < sum(x.nbytes for x in original.parameters()) / 4


def test_device_memory_is_weights_and_cache(saved):
    original, folder = saved("llama", hidden_size=512, intermediate_size=1024)
    model = load(folder, DRIVERS[0])
    model.generate(prompt(20), max_new_tokens=2)
    cache = 2 * 2 * 2 * 128 * 128 * 4
    assert model.statistics().device_bytes < 1.15 * (sum(x.nbytes for x in original.parameters()) + cache)


def fused_by_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)
    pasts = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in session.get_inputs()[2:]}
    return lambda tokens: session.run(
        None,
        {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64), **pasts},
    )[0][0]


@pytest.mark.parametrize("block", [None, 32])
@pytest.mark.in_turns
def test_onnx_decoder_with_fused_ops(block, tmp_path, driver):
    onnx_decoders.save_fused(seeded("qwen2"), tmp_path / "model.onnx", np.float32, 64, block)
    model = load(tmp_path, driver)
    check(model, fused_by_onnxruntime(tmp_path / "model.onnx"), [prompt(9), prompt(2)])
    assert launches(model) <= 2 * 5 + 6
    with pytest.raises(treadle.IndexError, match="GroupQueryAttention"):
        model.generate([prompt(9), prompt(63)], max_new_tokens=4)


class WithPast(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for i in range(2):
            cache.update(past[2 * i], past[2 * i + 1], i)
        return self.model(input_ids, attention_mask, position_ids, cache).logits


def test_onnx_decoder_with_plain_ops(tmp_path):
    original = seeded("mistral")
    batch, count, length, total = (torch.export.Dim.DYNAMIC,) * 4
    tokens = torch.ones(2, 3, dtype=torch.int64)
    torch.onnx.export(
        WithPast(copy.deepcopy(original)).eval(),
        (
            tokens,
            torch.ones(2, 8, dtype=torch.int64),
            tokens + 4,
            [torch.randn(2, 2, 5, 16) for _ in range(4)],
        ),
        tmp_path / "model.onnx",
        output_names=["logits"],
        dynamic_shapes=(
            {0: batch, 1: count},
            {0: batch, 1: total},
            {0: batch, 1: count},
            [{0: batch, 2: length}] * 4,
        ),
    )
    for driver in DRIVERS:
        check(
            load(tmp_path / "model.onnx", driver),
            functools.partial(logits_of, original),
            [prompt(9), prompt(1)],
        )


@pytest.mark.in_turns(every=2)
@pytest.mark.parametrize(
    "settings", [{"temperature": 2.0}, {"top_k": 5}, {"temperature": 0.7, "top_k": 9, "top_p": 0.8}], ids=str
)
def test_draws_follow_the_distribution(settings, saved, driver):
    original, folder = saved("llama")
    scores = torch.from_numpy(logits_of(original, [7])) / settings.get("temperature", 1)
    scores = transformers.TopKLogitsWarper(settings.get("top_k", VOCABULARY))(None, scores)
    chances = transformers.TopPLogitsWarper(settings.get("top_p", 1.0))(None, scores).softmax(1)[0].numpy()
    model = load(folder, driver)

    def draws(seed):
        return [
            answer.tokens[0]
            for answer in model.generate([[7]] * 600, max_new_tokens=1, seed=seed, **settings)
        ]

    first, second = draws(1), draws(2)
    assert draws(1) == first != second
    counts = np.bincount(first + second, minlength=VOCABULARY)
    possible, expected = chances > 0, 1200 * chances
    assert not counts[~possible].any()
    freedom = possible.sum() - 1
    assert ((counts - expected)[possible] ** 2 / expected[possible]).sum() < freedom + 5 * np.sqrt(
        2 * freedom
    )


def test_each_step_draws_afresh(saved):
    model = load(saved("llama")[1], DRIVERS[0])
    assert len(set(model.generate([7], temperature=1e4, seed=0, max_new_tokens=40).tokens)) > 25
    assert (
        model.generate([7], top_k=1, max_new_tokens=5).tokens == model.generate([7], max_new_tokens=5).tokens
    )


def test_answers_end_apart(saved):
    model = load(saved("llama", max_position_embeddings=24)[1], DRIVERS[0])
    free = model.generate([prompt(4), prompt(20, seed=1)], max_new_tokens=10)
    assert [(len(x.tokens), x.finish_reason) for x in free] == [(10, "length"), (4, "length")]
    stop = next(token for token in free[0].tokens[2:] if token not in free[0].tokens[:2] + free[1].tokens)
    stopped = model.generate([prompt(4), prompt(20, seed=1)], max_new_tokens=10, stop_tokens=[stop])
    assert stopped[0].tokens == free[0].tokens[: free[0].tokens.index(stop) + 1]
    assert (stopped[0].finish_reason, stopped[1].tokens) == ("stop", free[1].tokens)
