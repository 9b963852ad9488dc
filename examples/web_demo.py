"""Compiles the two models of the page in web/demo, and serves it. `./dev demo --web` runs this."""

import argparse
import contextlib
import functools
import http.server
import shutil
import subprocess
from pathlib import Path

import sentence_search
import treadle
from huggingface_hub import hf_hub_download

WEB = Path(__file__).parents[1] / "web"
DECODER = "distilbert/distilgpt2"


def prepare(site: Path) -> None:
    subprocess.run(
        ["npm", "run", "--silent", "demo", "--", f"--outdir={site.absolute()}"], cwd=WEB, check=True
    )
    shutil.copy(WEB / "demo/index.html", site)
    for task, model in (("search", sentence_search.MODEL), ("generate", DECODER)):
        (site / task).mkdir(exist_ok=True)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(hf_hub_download(model, name), site / task / name)
    treadle.compile(sentence_search.model_path(), site / "search/model.treadle", targets="webgpu")
    treadle.compile_decoder(DECODER, site / "generate/model.treadle", targets="webgpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    port = parser.parse_args().port
    site = WEB.parent / "build/demo"
    print("Downloading and compiling the models", flush=True)
    prepare(site)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        print(
            f"Open http://127.0.0.1:{server.server_port}/ in a browser with WebGPU. Ctrl-C stops.", flush=True
        )
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
