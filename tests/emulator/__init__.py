"""The CUDA back end without a GPU: the same .cu files and launch code, compiled with g++.

Each GPU thread is a fiber, and any load, store or atomic may hand over to another. Accesses are
checked against the kernel's arrays, and arguments against its parameters. Memory is sequentially
consistent, which a GPU's is not.
"""

from emulator.runtime import EmulatedRuntime, KernelFault
from maxtree_gpu.cuda.device import CudaBackend
from maxtree_gpu.cuda.plan import Plan

__all__ = ["KernelFault", "backend"]


def backend(seed=0, *, schedule="coarse", edit=None, **plan):
    """A back end to pass as `device=`. Its `runtime.work` lists what each launch cost.

    `schedule` is "coarse" (quick; a random thread runs for a while), "fine" (for hunting races;
    a few accesses at a time) or "lock step" (all threads at once, an access each; for counting).
    `edit` is a pair of strings, to replace and to put in the kernels' source. `plan` is `Plan`'s.
    """
    return CudaBackend(EmulatedRuntime(seed, schedule, edit), Plan(**plan))
