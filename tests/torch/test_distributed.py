"""Two ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

RANKS = Path(__file__).with_name("ranks.py")


def test_collectives_and_training_under_torchrun():
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    run = subprocess.run(
        [*command, "--nproc-per-node=2", RANKS], capture_output=True, text=True, timeout=600, env=loopback()
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("trained") == 2


def test_a_rank_that_dies_gives_the_other_an_error(tmp_path):
    # torchrun would stop the survivor itself.
    ranks = [
        subprocess.Popen(
            [sys.executable, RANKS, (tmp_path / "store").as_uri(), rank],
            stderr=subprocess.PIPE,
            text=True,
            env=loopback(),
        )
        for rank in "01"
    ]
    errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [1, 9]
    assert "by peer" in errors[0]


def loopback():
    return os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
