"""Importing this gives PyTorch the device "treadle"."""

from treadle._pytorch.device import register

register("treadle", driver="")
