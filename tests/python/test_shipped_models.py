"""MiniLM, ResNet-18 and distilgpt2, with their real weights, by each way that a compiled model is run."""

import functools
import subprocess

import browser
import numpy as np
import pytest
import sentence_search
import torch
import treadle
import web_demo
from harness import DRIVERS
from test_executorch import lowered, runner
from torch.export import Dim

pytestmark = pytest.mark.conformance
NAMES = ["minilm", "resnet18", "distilgpt2"]


class Output(torch.nn.Module):
    def __init__(self, model, **settings):
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask, **self.settings)[0]


@functools.cache
def pretrained(name):
    """The module, calls of several sizes, and its dynamic shapes."""
    import timm
    import transformers

    torch.manual_seed(0)
    batch = Dim("batch", max=4)
    if name == "resnet18":
        calls = [(torch.randn(n, 3, side, side),) for n, side in ((2, 96), (1, 224), (3, 64))]
        side = 32 * Dim("side", min=2, max=8)
        module = timm.create_model("resnet18.a1_in1k", pretrained=True)
        return module.eval(), calls, ({0: batch, 2: side, 3: side},)
    if name == "minilm":
        module = Output(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    else:
        module = Output(transformers.AutoModelForCausalLM.from_pretrained(web_demo.DECODER), use_cache=False)
    calls = [
        (
            torch.randint(1000, 30000, (n, length)),
            (torch.arange(length) < length - torch.arange(n)[:, None]).long(),
        )
        for n, length in ((2, 9), (1, 1), (1, 37))
    ]
    return module.eval(), calls, ({0: batch, 1: Dim("length", max=64)},) * 2


def assert_same(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())


@pytest.mark.parametrize("name", NAMES)
def test_a_file_in_python_c_and_chromium(name, tmp_path, c_example):
    module, calls, shapes = pretrained(name)
    treadle.export(module, calls[0], path := tmp_path / "model.treadle", shapes)
    weights = sum(x.nbytes for x in module.parameters())
    assert path.stat().st_size < 1.1 * weights
    native, page = treadle.load(path), browser.Model(path)
    assert page.call("() => model.device.limits.maxBufferSize") == 256 << 20
    for call in calls[:2]:
        with torch.no_grad():
            want = module(*call).numpy()
        feeds = {info.name: x.numpy() for info, x in zip(native.inputs, call, strict=True)}
        arguments = []
        for key, x in feeds.items():
            x.tofile(tmp_path / key)
            arguments += [tmp_path / key, "x".join(map(str, x.shape))]
        (got,) = native.run(feeds).values()
        assert_same(got, want)
        assert subprocess.check_output([c_example, path, *arguments]) == got.tobytes()
        assert_same(*page.run(feeds).values(), want)


@pytest.mark.parametrize("name", NAMES)
def test_in_executorch(name, monkeypatch):
    module, calls, shapes = pretrained(name)
    content, others = lowered(module, calls[0], shapes)
    assert not others
    for target in DRIVERS:
        monkeypatch.setenv("TREADLE_DRIVER", target.driver)
        run = runner(content)
        for call in calls:
            with torch.no_grad():
                assert_same(run(*call)[0].numpy(), module(*call).numpy())


def test_the_demo_page(tmp_path):
    import transformers

    web_demo.prepare(tmp_path)
    page = browser.chromium().new_page(viewport={"width": 1200, "height": 720})
    page.set_default_timeout(600_000)
    page.goto(browser.serve(tmp_path))
    page.wait_for_selector("#ranking li")
    assert page.inner_text("#ranking li span") == sentence_search.SENTENCES[0]

    prompt = "<b>The old weaver</b> sat down and"
    for field, text in (("#prompt", prompt), ("#count", "8"), ("#temperature", "0")):
        page.fill(field, text)
    page.click("#generate button")
    page.wait_for_selector("#generate button:text('Stop')")
    page.wait_for_selector("#continuation:not(:empty)")
    assert page.inner_text("#generate button") == "Stop"
    page.wait_for_selector("#generate button:text('Generate')")
    page.screenshot(path=tmp_path / "demo.png")
    writer = transformers.pipeline("text-generation", web_demo.DECODER)
    (want,) = writer(prompt, max_new_tokens=8, do_sample=False, clean_up_tokenization_spaces=False)
    assert page.text_content("#story") == want["generated_text"]

    page.click("summary")
    page.fill("#sentences", markup := "<img src=x onerror=alert(1)>")
    page.click("#search button")
    page.wait_for_selector("#search [role=status]:text('1 sentences')")
    assert page.inner_text("#ranking li span") == markup
    assert page.locator("main img, main b").count() == 0
