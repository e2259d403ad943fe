"""Real schedulers and workers, in their own processes on loopback."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client

import skytree
from maxtree_gpu import cuda
from skytree.survey.cluster import devices, launcher, pool

PATIENCE_SECONDS = 120
# Many tasks, so that there is time to interfere between the first tile's end and the last's.
SETTINGS = ["output.report=false", "compute.chunk_size=128"]
RUN_THEN_FORK = """
import multiprocessing, sys, skytree

def run(out):
    skytree.run(sys.argv[1], ["output.report=false", "compute.workers=2"], out=out, quiet=True)

run("parent")
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(run, ["child"]).get(100)
"""


@pytest.fixture(scope="module")
def expected(survey, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    return catalogs(skytree.run(survey, SETTINGS, out=out, quiet=True).directory)


@pytest.fixture
def start():
    """Start `python -m ...`, and end at the test's end whatever still runs."""
    started = []

    def start(*words, **options):
        command = [sys.executable, "-m", *map(str, words)]
        started.append(psutil.Popen(command, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()
        process.stderr.close()


def catalogs(out):
    return [(out / name).read_bytes() for name in ("catalog.fits", "catalog.csv")]


def command(survey, out, *more):
    return ["skytree", "run", survey, "--out", out, *(f"--set={s}" for s in SETTINGS), *more]


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def tiles_done(out):
    return len(list(out.glob("tiles/*/tile.json")))


def ended(process):
    message = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "Traceback" not in message, message
    return process.returncode, message


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_local_workers_that_are_killed_are_replaced(survey, expected, start, tmp_path):
    run = start(*command(survey, tmp_path, "--workers", 3))
    wait_until(lambda: any(tmp_path.glob(".skytree-scratch/*/*/calibration")))
    (supervisor,) = run.children()
    workers = supervisor.children()
    assert len(workers) == 3
    listening = [c for p in (run, *workers) for c in p.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    for worker in workers:
        worker.kill()
    assert tiles_done(tmp_path) < 4
    status, message = ended(run)
    assert status == 0 and "3 local workers" in message
    assert catalogs(tmp_path) == expected


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes(survey, expected, start, tmp_path, stop):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    run = start(*command(survey, tmp_path, "--workers", 2), preexec_fn=hear_ctrl_c)
    wait_until(lambda: tiles_done(tmp_path))
    with pytest.raises(skytree.SkytreeError, match="another run is using"):
        skytree.run(survey.with_name("tile1.fits"), out=tmp_path)
    family = run.children(recursive=True)
    run.send_signal(stop)
    assert ended(run)[0] == (130 if stop == signal.SIGINT else -stop)
    wait_until(lambda: all(map(gone, family)))
    assert not (tmp_path / "catalog.fits").exists()
    kept = tiles_done(tmp_path)
    assert skytree.run(survey, SETTINGS, out=tmp_path).record["reused"] == kept
    assert catalogs(tmp_path) == expected
    assert not (tmp_path / ".skytree-scratch").exists()


def test_a_launcher_that_dies_at_once_is_told_as_lost_workers(survey, start, tmp_path):
    run = start(*command(survey, tmp_path, "--workers", 2))
    wait_until(run.children)
    run.children()[0].kill()
    status, message = ended(run)
    assert status == 2 and "lost 2 local workers" in message


def test_a_run_ends_while_another_process_holds_the_launchers_pipe(survey, tmp_path, monkeypatch):
    copies, tell = [], launcher.Launcher.start

    def start_and_share(self, *orders):  # as a fork of the user's program would
        copies.append(os.dup(self._process.stdin.fileno()))
        tell(self, *orders)

    monkeypatch.setattr(launcher.Launcher, "start", start_and_share)
    with ThreadPoolExecutor() as thread:
        running = thread.submit(skytree.run, survey, [*SETTINGS, "compute.workers=2"], out=tmp_path)
        try:
            assert not running.result(PATIENCE_SECONDS).failed
        finally:
            os.close(*copies)


def test_a_fork_of_a_program_that_ran_workers_can_run_them_too(survey, start, tmp_path):
    (tmp_path / "program.py").write_text(RUN_THEN_FORK)
    assert ended(start("program", survey, cwd=tmp_path))[0] == 0
    assert catalogs(tmp_path / "child") == catalogs(tmp_path / "parent")


def test_a_full_disk_is_one_line_and_the_run_resumes(survey, expected, start, tmp_path):
    def fill_up_during_the_merge():
        limit = max(map(len, expected)) - 1
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    run = start(*command(survey, tmp_path), preexec_fn=fill_up_during_the_merge)
    status, message = ended(run)
    assert status == 2 and message.count("\n") == 1 and "make room" in message
    assert not list(tmp_path.glob("catalog.*"))
    skytree.run(survey, SETTINGS, out=tmp_path)
    assert catalogs(tmp_path) == expected


def test_a_users_cluster_survives_a_killed_worker(survey, expected, start, tmp_path):
    card, out = tmp_path / "scheduler.json", tmp_path / "out"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", card]
    options = {"cwd": tmp_path, "env": os.environ | {"DASK_LOGGING__DISTRIBUTED": "critical"}}
    start("distributed.cli.dask_scheduler", "--port", 0, *local, **options)
    worker = ["distributed.cli.dask_worker", "--no-nanny", "--nthreads", 2, *local]
    doomed = start(*worker, **options)
    start(*worker, **options)
    with Client(scheduler_file=str(card), timeout=PATIENCE_SECONDS) as client:
        client.wait_for_workers(2, timeout=PATIENCE_SECONDS)
        address = json.loads(card.read_text())["address"]
        run = start(*command(survey, out, f"--set=compute.scheduler={address}"))
        wait_until(lambda: tiles_done(out))
        doomed.kill()
        assert ended(run)[0] == 0
        assert catalogs(out) == expected

        finished = skytree.run(survey, SETTINGS, out=tmp_path / "again", client=client)
        assert address in finished.record["workers"]
        assert catalogs(finished.directory) == expected
        assert client.submit(abs, -1).result() == 1, "the client is the user's to close"


def test_workers_are_dealt_to_the_gpus_that_have_room_and_share_the_cores(monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: ["2", "GPU-ab"])
    monkeypatch.setattr(cuda, "card_bytes", lambda: [7 * 10**9, 10**9])
    workers = launcher.environments(5, 16, devices.gpu_slots())
    assert [w["CUDA_VISIBLE_DEVICES"] for w in workers] == ["2", "GPU-ab", "2", "2", ""]
    assert {w["NUMBA_NUM_THREADS"] for w in workers} == {"3"}


@pytest.mark.parametrize(("cores", "gigabytes", "workers"), [(16, 128, 16), (16, 9, 4), (2, 1, 1)])
def test_a_local_cluster_fits_the_machine(cores, gigabytes, workers):
    assert pool.suitable_workers(cores, gigabytes * 10**9) == workers
