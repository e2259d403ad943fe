"""Which GPUs there are, and what to call the device that did the work."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from maxtree_gpu.backend import Backend, Device
    from skytree.survey.job import Job

T = TypeVar("T")

GPU_BYTES_PER_WORKER = 2 * 10**9  # a CUDA context of its own, and the trees of one chunk
# A worker spends seconds on starting CUDA, and only over this much work does it win them back.
GPU_PIXELS_PER_WORKER = 40_000_000


def worthwhile(device: Device, pixels: int, workers: int) -> Device:
    """The device for this much work: "auto" leaves a small run to the CPU."""
    return "cpu" if device == "auto" and pixels < GPU_PIXELS_PER_WORKER * workers else device


def gpu_slots() -> list[str]:
    """A GPU for each worker that the cards have room for, dealt out in turn."""
    if not (gpus := visible_gpus()):
        return []
    from maxtree_gpu import cuda

    rooms = [max(size // GPU_BYTES_PER_WORKER, 1) for size in cuda.card_bytes()]
    return [
        gpu
        for turn in range(max(rooms))
        for gpu, room in zip(gpus, rooms, strict=True)
        if turn < room
    ]


def visible_gpus() -> list[str]:
    """This process's usable GPUs, each as `CUDA_VISIBLE_DEVICES` would name it."""
    if "cupy" not in sys.modules and importlib.util.find_spec("cupy") is None:
        return []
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


def on_a_working_device(task: Callable[[Job], T], job: Job) -> T:
    """Do a task. With "auto", a card that cannot do it leaves it to the CPU, with a note."""
    from maxtree_gpu.backend import DeviceError

    if job.device == "auto" and visible_gpus():
        from maxtree_gpu import cuda

        try:
            if not (fault := cuda.fault()):
                return task(job)
        except (DeviceError, MemoryError) as error:
            fault = str(error).partition("\n")[0]
        notes = *job.tile.notes, f"the CPU stood in for the GPU ({fault})"
        job = replace(job, device="cpu", tile=replace(job.tile, notes=notes))
    try:
        return task(job)
    except DeviceError as error:
        raise SkytreeError(f"compute.device: {error}") from error


def device_name(device: Device) -> str:
    """Such as "cpu on node7" or "cuda:2 on node7"."""
    name = backend_for(device).name
    if name != "cpu":
        name += ":" + os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return f"{name} on {socket.gethostname()}"
