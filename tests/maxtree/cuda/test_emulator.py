"""The emulator can fail: it catches races planted in the real kernels, and what a GPU forbids."""

import pickle

import numpy as np
import pytest

import emulator
from emulator import compiler
from maxtree_gpu import max_tree
from maxtree_gpu.cuda import sources

pytestmark = pytest.mark.usefixtures("needs_compiler")

RACES = {
    "a plain read-modify-write in CONNECT": (
        "return atomicMax(cell, candidate);",
        "{ const Record old = *cell; if (old < candidate) *cell = candidate; return old; }",
    ),
    "a stale read trusted in CONNECT": (
        "return atomicMax(cell, candidate);",
        "{ atomicMax(cell, candidate); return child.parent; }",
    ),
    "a missing barrier in the tile kernel": ("__syncthreads();  // the columns are built", ""),
    "a missing barrier in the skeleton's trace": ("__syncthreads();  // the roles are known", ""),
    "a lost union in the bisection": ("atomicMax(&sets[a], b);", "(store(&sets[a], b), NONE);"),
    "a plain sum in the branches": (
        "atomicAdd(&totals[ancestor], area);",
        "totals[ancestor] += area;",
    ),
    "a plain maximum in the branches": (
        "if (hop) atomicMax(&summits[ancestor], summit);",
        "if (hop && summits[ancestor] < summit) summits[ancestor] = summit;",
    ),
    "a plain sum in the attributes": (
        "atomicAdd(reinterpret_cast<uint64*>(cell), uint64(value));",
        "*cell += value;",
    ),
}


def results(tree):
    yield tree.parent
    yield tree.nodes.area
    branches = tree.branches()
    yield from (branches.area, branches.parent, branches.labels())


def agrees_with_cpu(seed, edit=None):
    image = np.random.default_rng(seed).integers(1, 999, (64, 64), np.uint16)
    expected = max_tree(image, device="cpu")
    try:
        tree = max_tree(image, device=emulator.backend(seed, schedule="fine", edit=edit))
        return all(map(np.array_equal, results(tree), results(expected)))
    except emulator.KernelFault:
        return False


def test_the_kernels_as_they_are_pass_the_comparison():
    assert all(agrees_with_cpu(seed) for seed in range(5))


@pytest.mark.parametrize("race", RACES)
def test_a_planted_race_fails_the_comparison(race):
    assert any(RACES[race][0] in sources.text(file) for file in sources.kernels())
    assert not all(agrees_with_cpu(seed, RACES[race]) for seed in range(5))


TOYS = """
extern __shared__ unsigned long long shared_memory[];
__global__ void take_tickets(int* next, int* tickets) {
    tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(next, 1);
}
__global__ void follow(const int* next, int* end) {
    int node = threadIdx.x;
    while (next[node] >= 0) node = next[node];
    end[threadIdx.x] = node;
}
__global__ void share(int* out) {
    shared_memory[threadIdx.x] = 1;
    if (threadIdx.x < unsigned(*out)) __syncthreads();
}
"""


def run_toy(name, *launch, **options):
    runtime = emulator.backend(**options).runtime
    runtime.call(name, compiler.load(TOYS, ("take_tickets", "follow", "share"))[name], *launch)
    return runtime.work[-1]


def test_a_seed_fixes_the_schedule_and_blocks_interleave():
    def tickets(seed):
        taken = np.zeros(128, np.int32)
        run_toy("take_tickets", 4, 32, 0, np.zeros(1, np.int32), taken, seed=seed)
        return taken.tolist()

    assert sorted(tickets(1)) == list(range(128))
    assert tickets(1) == tickets(1) != tickets(2)
    assert max(tickets(1)[:32]) - min(tickets(1)[:32]) > 32


def test_loads_are_counted_exactly():
    work = run_toy("follow", 1, 4, 0, np.int32([1, 2, 3, -1]), np.int32([0] * 4))
    assert (work.loads, work.chain) == (4 + 3 + 2 + 1, 4)


@pytest.mark.parametrize(
    ("launch", "fault"),
    [
        (("follow", 1, 1, 0, np.int32([10**6]), np.int32([0])), "outside its arrays"),
        (("follow", 1, 1, 0, np.int32([0]), np.int32([0])), "endless loop"),
        (("share", 1, 4, 24, np.int32([4])), "outside its arrays"),
        (("share", 1, 4, 32, np.int32([3])), "barrier"),
        (("share", 1, 2048, 32, np.int32([4])), "no GPU launches"),
    ],
)
def test_what_would_crash_a_gpu_is_a_fault(launch, fault):
    with pytest.raises(emulator.KernelFault, match=fault):
        run_toy(*launch)
    assert run_toy("share", 1, 4, 32, np.int32([4])).loads == 4


@pytest.mark.parametrize("wrong", [np.int64([4]), np.int32([4, 4, 4])[::2], 4])
def test_an_argument_that_a_gpu_would_misread_is_refused(wrong):
    with pytest.raises(TypeError):
        run_toy("share", 1, 4, 32, wrong)


def test_a_back_end_can_be_sent_to_a_worker():
    backend = pickle.loads(pickle.dumps(emulator.backend(3, merge="connect")))
    assert max_tree(np.eye(3), device=backend).merge == "pruned connect"
