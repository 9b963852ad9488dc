"""Headless Chromium with the player, behind the interface of treadle.Model."""

import atexit
import base64
import functools
import http.server
import itertools
import os
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import treadle
from playwright.sync_api import sync_playwright

WEB = Path(__file__).parents[2] / "web"
FLAGS = ["--enable-unsafe-webgpu", "--disable-quic", "--disable-gpu-watchdog"]

PAGE = """<!doctype html><script type="module">
import * as treadle from "/treadle.js";
const arrays = { bool: Uint8Array, int64: BigInt64Array, bfloat16: Uint16Array };
const arrayOf = (dtype) => arrays[dtype] ?? globalThis[`${dtype[0].toUpperCase()}${dtype.slice(1)}Array`];
const each = (all, f) => Object.fromEntries(Object.entries(all).map(([name, x]) => [name, f(x)]));
Object.assign(globalThis, {
  treadle,
  decode: (all) => each(all, ({ dtype, shape, text }) => (
    { shape, data: new (arrayOf(dtype))(Uint8Array.fromBase64(text).buffer) })),
  encode: (all) => each(all, ({ dtype, shape, data }) => (
    { dtype, shape, text: new Uint8Array(data.buffer).toBase64() })),
  attempt: async (body) => {
    try {
      return { value: await body() };
    } catch (error) {
      if (!(error instanceof treadle.TreadleError)) throw error;
      return { kind: error.kind, message: error.message };
    }
  },
});
</script>"""

ERRORS = {
    "file": treadle.InputError,
    "input": treadle.InputError,
    "index": treadle.IndexError,
    "unsupported": treadle.UnsupportedError,
    "device": treadle.DeviceError,
    "memory": treadle.OutOfMemoryError,
}
_numbers = itertools.count()


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def serve(folder):
    """Gives the folder's URL."""
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


@functools.cache
def playwright():
    started = sync_playwright().start()
    atexit.register(started.stop)
    return started


def launch(flags=FLAGS):
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "these tests need Chromium on the path, or in CHROMIUM: apt-get install chromium"
    return playwright().chromium.launch(executable_path=program, args=flags)


@functools.cache
def chromium():
    return launch()


@functools.cache
def site():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (folder / "index.html").write_text(PAGE)
    (folder / "treadle.js").symlink_to(WEB / "dist/treadle.js")
    return folder, serve(folder)


def publish(path):
    """Gives the URL of a file or a folder."""
    folder, url = site()
    name = f"{next(_numbers)}{Path(path).suffix}"
    (folder / name).symlink_to(Path(path).absolute())
    return f"{url}/{name}"


def new_page(browser=None):
    page = (browser or chromium()).new_page()
    page.goto(site()[1])
    return page


shared_page = functools.cache(new_page)


def call(function, argument=None, page=None):
    """Runs a JavaScript function. The player's errors become those of the Python package."""
    result = (page or shared_page()).evaluate(f"(x) => attempt(() => ({function})(x))", argument)
    if "kind" in result:
        raise ERRORS[result["kind"]](result["message"])
    return result.get("value")


def encode(feeds):
    return {
        name: {"dtype": x.dtype.name, "shape": list(x.shape), "text": base64.b64encode(x.tobytes()).decode()}
        for name, x in feeds.items()
    }


class Model:
    """Loading one frees the one before."""

    def __init__(self, path, disable=(), page=None):
        self.page = page
        outputs = self.call(
            """async ([url, disable]) => {
              globalThis.model?.destroy();
              globalThis.model = await treadle.load(url, { disable });
              return model.outputs;
            }""",
            [publish(path), list(disable)],
        )
        self.outputs = [SimpleNamespace(**x | {"dtype": np.dtype(x["dtype"])}) for x in outputs]

    def call(self, function, argument=None):
        return call(function, argument, self.page)

    def run(self, feeds):
        results = self.call("async (feeds) => encode(await model.run(decode(feeds)))", encode(feeds))
        return {
            name: np.frombuffer(base64.b64decode(x["text"]), x["dtype"]).reshape(x["shape"])
            for name, x in results.items()
        }

    def reset(self):
        self.call("() => model.reset()")
