"""The fixtures and the environment that all tests share."""

import gc
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import ecoc_keras
from ecoc_keras.attacks.adaptive import Adaptive
from ecoc_keras.attacks.adaptive.cascade import Effort
from support import REFERENCE, ROOT, save_bars

PROXIES = ("http_proxy", "https_proxy", "no_proxy")

# The tests run in parallel, so each gets one thread. The processes that they start inherit this environment.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OPENBLAS_NUM_THREADS="1")
# oneDNN compiles kernels for every new shape, which takes longer than most tests' tiny networks take to run. The
# notebooks are tested with it, since it is the package's default. ECOC_KERAS_TEST_ONEDNN=1 turns it on everywhere.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = os.getenv("ECOC_KERAS_TEST_ONEDNN", "0")
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
os.environ.pop("ECOC_KERAS_DATA_DIR", None)
# Tests must not download anything, so the proxy is a closed port on this machine. The real proxies are saved for the
# one test that fetches pretrained weights.
own_proxies = {name: os.getenv(name, os.getenv(name.upper(), "")) for name in PROXIES}
os.environ.setdefault("ECOC_KERAS_TEST_PROXIES", json.dumps(own_proxies))
os.environ.update(http_proxy="http://127.0.0.1:9", https_proxy="http://127.0.0.1:9", no_proxy="127.0.0.1,localhost")

# Keras makes millions of small objects, and at Python's usual pace a twentieth of the time goes to looking them over.
gc.set_threshold(100_000)

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=12, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # The marks must be in place before pytest selects tests by them.
def pytest_collection_modifyitems(items):
    """Mark every test as slow that needs the trained run or a full data set."""
    for item in items:
        if {"reference_run", "mnist_dir", "cifar10_dir"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Give each test an empty working folder and empty caches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("ECOC_KERAS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def short_cascade(request, monkeypatch):
    """Shorten the adaptive attack's searches in the tests that are about what is done with its results."""
    if request.path.parent.name in {"cli", "evaluation", "experiments", "models", "report", "store"}:
        monkeypatch.setattr(Adaptive, "full_effort", Effort(steps=10, targets=2, restarts=1, queries=50, pgd_steps=0))


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """The path of a tiny data set, whose three classes are a bright row, column or diagonal."""
    return save_bars(tmp_path_factory.mktemp("data") / "bars.npz")


@pytest.fixture(scope="session")
def reference_run(bars, tmp_path_factory):
    """The folder of a small ensemble that was trained on `bars` without interruption. Tests must not write to it."""
    out = tmp_path_factory.mktemp("runs") / "bars"
    return ecoc_keras.train(bars, "tanhens16", **REFERENCE, out=out, workers=1).path


@pytest.fixture
def run(reference_run, tmp_path):
    """A copy of `reference_run` at runs/bars, which the test may change."""
    return Path(shutil.copytree(reference_run, tmp_path / "runs" / "bars"))


def archives_of(dataset):
    """Return the folder with a real data set's archives, or skip the test if the environment names none."""
    variable = f"ECOC_KERAS_TEST_{dataset.upper()}"
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a folder with the archives of {dataset}")
    return Path(os.environ[variable])


@pytest.fixture
def mnist_dir():
    return archives_of("mnist")


@pytest.fixture
def cifar10_dir():
    return archives_of("cifar10")


@pytest.fixture
def cli(monkeypatch, capsys):
    """A function that runs a command in this process, checks its exit status, and returns its `out` and `err`."""
    from ecoc_keras.cli import main

    def call(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ecoc-keras", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err)

    return call
