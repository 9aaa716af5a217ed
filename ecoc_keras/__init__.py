"""Keras classifiers with error-correcting output codes.

Names are imported on first use, so that the command line answers without loading TensorFlow.
"""

from ecoc_keras import startup

startup.guard_the_command()
startup.set_defaults()

from importlib import import_module
from typing import TYPE_CHECKING

import wrapt

from ecoc_keras.version import __version__ as __version__

_HOMES = {
    "EcocError": "errors",
    "Code": "coding.codes",
    "Codewords": "coding.layers",
    "Decoder": "coding.layers",
    "BitHinge": "coding.losses",
    "BitCrossEntropy": "coding.losses",
    "SoftmaxCrossEntropy": "coding.losses",
    "code_loss": "coding.losses",
    "CodeAccuracy": "coding.losses",
    "Decoding": "coding.decodings",
    "Criterion": "coding.criteria",
    "Classifier": "models.classifier",
    "code_head": "models.building",
    "code_ensemble": "models.building",
    "build_model": "models.building",
    "Architecture": "models.architecture",
    "load_dataset": "data.loading",
    "load": "store.loading",
    "Run": "store.runs",
    "shipped_models": "store.runs",
    "Result": "store.results",
    "share": "deployment.sharing",
    "Batch": "measurement.base",
    "Measurement": "measurement.base",
    "Attack": "attacks.base",
    "Certifier": "proofs.base",
    "Recipe": "training.recipes",
    "Optimizer": "training.optimizers",
    "train": "training.train",
    "extend": "training.extend",
    "attack": "evaluation.measuring",
    "evaluate": "evaluation.evaluating",
    "certify": "evaluation.measuring",
    "calibrate": "deployment.calibration",
    "export": "deployment.exporting",
    "predict": "deployment.prediction",
    "save_run": "deployment.adoption",
    "experiment": "experiments.running",
    "table": "workflows",
    "figures": "workflows",
}

if TYPE_CHECKING:
    from ecoc_keras.attacks.base import Attack as Attack
    from ecoc_keras.coding.codes import Code as Code
    from ecoc_keras.coding.criteria import Criterion as Criterion
    from ecoc_keras.coding.decodings import Decoding as Decoding
    from ecoc_keras.coding.layers import Codewords as Codewords
    from ecoc_keras.coding.layers import Decoder as Decoder
    from ecoc_keras.coding.losses import BitCrossEntropy as BitCrossEntropy
    from ecoc_keras.coding.losses import BitHinge as BitHinge
    from ecoc_keras.coding.losses import CodeAccuracy as CodeAccuracy
    from ecoc_keras.coding.losses import SoftmaxCrossEntropy as SoftmaxCrossEntropy
    from ecoc_keras.coding.losses import code_loss as code_loss
    from ecoc_keras.data.loading import load_dataset as load_dataset
    from ecoc_keras.deployment.adoption import save_run as save_run
    from ecoc_keras.deployment.calibration import calibrate as calibrate
    from ecoc_keras.deployment.exporting import export as export
    from ecoc_keras.deployment.prediction import predict as predict
    from ecoc_keras.deployment.sharing import share as share
    from ecoc_keras.errors import EcocError as EcocError
    from ecoc_keras.evaluation.evaluating import evaluate as evaluate
    from ecoc_keras.evaluation.measuring import attack as attack
    from ecoc_keras.evaluation.measuring import certify as certify
    from ecoc_keras.experiments.running import experiment as experiment
    from ecoc_keras.measurement.base import Batch as Batch
    from ecoc_keras.measurement.base import Measurement as Measurement
    from ecoc_keras.models.architecture import Architecture as Architecture
    from ecoc_keras.models.building import build_model as build_model
    from ecoc_keras.models.building import code_ensemble as code_ensemble
    from ecoc_keras.models.building import code_head as code_head
    from ecoc_keras.models.classifier import Classifier as Classifier
    from ecoc_keras.proofs.base import Certifier as Certifier
    from ecoc_keras.store.loading import load as load
    from ecoc_keras.store.results import Result as Result
    from ecoc_keras.store.runs import Run as Run
    from ecoc_keras.store.runs import shipped_models as shipped_models
    from ecoc_keras.training.extend import extend as extend
    from ecoc_keras.training.optimizers import Optimizer as Optimizer
    from ecoc_keras.training.recipes import Recipe as Recipe
    from ecoc_keras.training.train import train as train
    from ecoc_keras.workflows import figures as figures
    from ecoc_keras.workflows import table as table
else:
    __all__ = ["__version__", *_HOMES]

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ecoc_keras' has no attribute {name!r}")
        return getattr(import_module(f"ecoc_keras.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


def _register_with_keras(_keras: object) -> None:
    for module in ("layers", "losses"):
        import_module(f"ecoc_keras.coding.{module}")


# `keras.saving.load_model` then finds our layers, whichever of the two packages is imported first.
wrapt.register_post_import_hook(_register_with_keras, "keras")
