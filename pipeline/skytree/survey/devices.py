"""Which GPUs there are, and what to call the device that did the work."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
from typing import TYPE_CHECKING

from skytree.errors import SkytreeError

if TYPE_CHECKING:
    from maxtree_gpu.backend import Backend, Device


def visible_gpus() -> list[str]:
    """This process's usable GPUs, each as `CUDA_VISIBLE_DEVICES` would name it."""
    if "cupy" not in sys.modules and importlib.util.find_spec("cupy") is None:
        return []  # without waiting for Numba to load
    from maxtree_gpu import cuda

    count = len(cuda.cards())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]


def backend_for(device: Device) -> Backend:
    from maxtree_gpu.backend import DeviceError, resolve

    try:
        return resolve(device)
    except DeviceError as error:
        raise SkytreeError(f"compute.device: {error}") from None


def device_name(device: Device) -> str:
    """Such as "cpu on node7" or "cuda:2 on node7"."""
    name = backend_for(device).name
    if name != "cpu":
        name += ":" + os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return f"{name} on {socket.gethostname()}"
