"""Training and measuring on local processes and on a Dask cluster, including workers that die."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import ecoc_keras
from ecoc_keras import EcocError
from ecoc_keras.attacks.max_confidence import MaxConfidence
from ecoc_keras.measurement.batches import PendingMeasurement
from ecoc_keras.parallel.local import LocalProcesses
from ecoc_keras.parallel.tasks import Shared, Task
from ecoc_keras.seams import load_plugin
from support import COMMAND, REFERENCE, REFERENCE_OPTIONS, ROOT, after_each_checkpoint, wait_for, weights_of


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def after_first_checkpoint(monkeypatch, action):
    """Make training call `action` once. The returned list is empty once that has happened."""
    pending = [action]
    after_each_checkpoint(monkeypatch, lambda: pending and pending.pop()())
    return pending


def local_workers():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_local_workers_give_the_same_model_though_one_is_killed(bars, reference_run, monkeypatch, capsys):
    after_first_checkpoint(monkeypatch, lambda: [worker.kill() for worker in local_workers()])
    run = ecoc_keras.train(bars, "tanhens16", **REFERENCE, workers=2)
    assert "worker died" in capsys.readouterr().err
    np.testing.assert_allclose(weights_of(run), weights_of(reference_run), atol=1e-5)
    assert not local_workers()


@pytest.mark.slow
def test_an_evaluation_on_workers_has_the_same_outcomes_though_one_is_killed(run, bars, monkeypatch, capsys):
    monkeypatch.setattr(MaxConfidence, "batch_size", 5)
    options = {"eps": 0.3, "skip": "certify,adaptive,pgd,cw,bsa", "data_dir": bars}
    alone = ecoc_keras.share(run, "alone/bars")
    expected = ecoc_keras.evaluate(alone, **options, workers=1)
    accepted, accept = [], PendingMeasurement.accept

    def accept_then_kill(*given):
        accepted.append(accept(*given))
        if len(accepted) == 3:
            local_workers()[0].kill()

    monkeypatch.setattr(PendingMeasurement, "accept", accept_then_kill)
    assert ecoc_keras.evaluate(run, **options, workers=2) == expected
    assert "worker died" in capsys.readouterr().err
    assert len(accepted) == 1 + 1 + 6  # Random pixels and noise have a batch each, and the confident attack has six.


@pytest.mark.slow
def test_a_worker_that_grows_keeps_what_it_holds():
    def grow(shared, megabytes):
        shared.cache[len(shared.cache)] = b"x" * (megabytes * 2**20)
        time.sleep(1.1)  # loky looks at a worker's memory once a second.
        return os.getpid(), len(shared.cache)

    shared, outcomes = Shared(), []
    with closing(LocalProcesses(1, 1)) as executor:
        for megabytes in (0, 400, 0):
            executor.submit(Task("grow", grow, shared, megabytes))
            outcomes.append(executor.collect()[1].result())
    assert outcomes == [(outcomes[0][0], count) for count in (1, 2, 3)]


def test_ctrl_c_waits_until_a_task_has_been_handed_over(monkeypatch):
    handed_over = []

    def submit(*_):
        # This is what Python does when the signal reaches another thread, which no mask of this thread prevents.
        signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
        handed_over.append(True)

    monkeypatch.setattr("loky.ProcessPoolExecutor", lambda *_, **__: SimpleNamespace(submit=submit))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            LocalProcesses(1, 1).submit(Task("nothing", print, Shared(), None))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert handed_over


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_command(bars, stop):
    command = [*COMMAND, "train", bars, *REFERENCE_OPTIONS, "--epochs", "5000", "--workers", "2", "--out", "run"]
    with (
        open("errors", "w") as errors,
        subprocess.Popen(
            command, stderr=errors, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        ) as process,
    ):
        wait_for(Path("run/checkpoints/member-0.npz").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert len(children) >= 2
    wait_for(lambda: not any(map(alive, children)), 30)
    assert "Traceback" not in Path("errors").read_text()


@pytest.mark.slow
def test_a_dask_cluster_with_no_shared_folder_survives_a_killed_worker(bars, reference_run, monkeypatch, tmp_path):
    from distributed import LocalCluster

    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None))
        workers = []
        for index in range(2):
            (tmp_path / f"node{index}").mkdir()
            options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1", "--memory-limit", "0"]
            command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
            workers.append(stack.enter_context(subprocess.Popen(command, cwd=tmp_path / f"node{index}")))
            stack.callback(workers[-1].kill)
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        pending = after_first_checkpoint(monkeypatch, workers[0].kill)
        monkeypatch.setattr("ecoc_keras.parallel.cluster._MESSAGE_BYTES", 5000)
        run = ecoc_keras.train(bars, "tanhens16", **REFERENCE, scheduler=cluster.scheduler_address)
        monkeypatch.setattr(MaxConfidence, "batch_size", 10)
        there = ecoc_keras.attack(run, "confident", eps=0.3, steps=3, scheduler=cluster.scheduler_address)
        # Parts of a user's own, which the workers have never heard of.
        load_plugin(ROOT / "tests/own_parts.py")
        parts = {"architecture": "linear", "activation": "clipped", "epochs": 1, "learning_rate": 0.01}
        own = ecoc_keras.train(bars, "tanh", **parts, scheduler=cluster.scheduler_address)
        assert ecoc_keras.attack(own, "invert", eps=1, scheduler=cluster.scheduler_address).accuracy == 0
    here = ecoc_keras.attack(ecoc_keras.share(run, "copy"), "confident", eps=0.3, steps=3, data_dir=bars, workers=1)
    np.testing.assert_array_equal(there.arrays["adversarial"], here.arrays["adversarial"])
    assert not pending
    np.testing.assert_allclose(weights_of(run), weights_of(reference_run), atol=1e-5)
    assert not list(tmp_path.glob("node*/*"))


@pytest.mark.slow
def test_a_wrong_scheduler_address_is_explained(bars):
    with pytest.raises(EcocError, match="No Dask scheduler answers"):
        ecoc_keras.train(bars, "tanhens16", scheduler="nonsense://127.0.0.1:9")


@pytest.mark.slow
@pytest.mark.parametrize("resident_bytes", [0, 2**29], ids=["in blocks", "in pieces"])
def test_no_message_to_a_cluster_holds_the_whole_data_set(monkeypatch, resident_bytes):
    from distributed import LocalCluster
    from distributed.comm import tcp

    images, labels = np.random.default_rng(0).integers(0, 256, (4000, 32, 32, 3), np.uint8), np.arange(4000) % 2
    np.savez("noise.npz", x_train=images[10:], y_train=labels[10:], x_test=images[:10], y_test=labels[:10])
    sizes, to_frames = [], tcp.to_frames

    async def noted(*arguments, **options):
        frames = await to_frames(*arguments, **options)
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return frames

    monkeypatch.setattr(tcp, "to_frames", noted)
    monkeypatch.setattr("ecoc_keras.parallel.cluster._MESSAGE_BYTES", 2**20)
    monkeypatch.setattr("ecoc_keras.training.inputs._BLOCK_BYTES", 2**20)
    monkeypatch.setattr("ecoc_keras.training.inputs._RESIDENT_BYTES", resident_bytes)
    load_plugin(ROOT / "tests/own_parts.py")
    options = {"architecture": "linear", "epochs": 1}
    place = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **place) as cluster:
        there = ecoc_keras.train("noise.npz", "tanh4", **options, scheduler=cluster.scheduler_address, out="there")
    assert max(sizes) < images.nbytes / 6
    assert sum(sizes) > images.nbytes
    np.testing.assert_allclose(
        weights_of(there), weights_of(ecoc_keras.train("noise.npz", "tanh4", **options)), atol=1e-6
    )
