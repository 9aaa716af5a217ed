import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import ecoc_keras
from support import ROOT, save_bars

PROXIES = ("http_proxy", "https_proxy", "no_proxy")

# The tests run in parallel, and start processes that inherit all of this.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
os.environ.pop("ECOC_KERAS_DATA_DIR", None)
# Any download goes to a closed port on this machine, except in the one test on real pretrained weights.
own_proxies = {name: os.getenv(name, os.getenv(name.upper(), "")) for name in PROXIES}
os.environ.setdefault("ECOC_KERAS_TEST_PROXIES", json.dumps(own_proxies))
os.environ.update(http_proxy="http://127.0.0.1:9", https_proxy="http://127.0.0.1:9", no_proxy="127.0.0.1,localhost")

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("ECOC_KERAS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    return save_bars(tmp_path_factory.mktemp("data") / "bars.npz")


@pytest.fixture(scope="session")
def reference_run(bars, tmp_path_factory):
    """Two members, two epochs, never interrupted. Not to be written to."""
    out = tmp_path_factory.mktemp("runs") / "bars"
    return ecoc_keras.train(bars, "tanhens16", recipe="quick", epochs=2, members=2, out=out, workers=1).path


@pytest.fixture
def run(reference_run, tmp_path):
    return Path(shutil.copytree(reference_run, tmp_path / "runs" / "bars"))


def archives_of(dataset):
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
    """The command line, in this process."""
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
