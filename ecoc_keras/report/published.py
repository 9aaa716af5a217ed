"""The MNIST results on the authors' NeurIPS 2019 poster. Its CIFAR-10 table only repeats these."""

import math
from collections.abc import Mapping
from typing import Any

from ecoc_keras.models.architecture import Architecture
from ecoc_keras.models.catalog import find_model

PUBLISHED_COLUMNS = ("benign", "pgd", "cw", "bsa", "random", "noise")
_EPS = 0.3
_POSTER = {
    "Softmax": (0.9922, 0.043, 0.45, 0.0, 0.395, 0.35),
    "Logistic": (0.9938, 0.167, 0.75, 0.1, 0.612, 0.419),
    "Tanh16": (0.9931, 0.643, 0.9, 0.8, 0.877, 0.384),
    "LogisticEns10": (0.9932, 0.355, 0.88, 0.4, 0.966, 0.558),
    "TanhEns16": (0.9942, 0.933, 1.0, 1.0, 0.985, 0.644),
    "TanhEns32": (0.9946, 0.924, 1.0, 1.0, 0.991, 0.662),
    "Madry": (0.9853, 0.925, 0.85, 0.52, 0.351, 0.119),
}


def published_for(row: Mapping[str, Any]) -> dict[str, float]:
    """The authors' figures for a row's model. Empty unless the data, budget, network and decoder are theirs too."""
    comparable = row.get("dataset") == "mnist" and row["norm"] == "linf" and math.isclose(row["eps"], _EPS)
    if not comparable or row["model"] not in _POSTER:
        return {}
    spec, settings = find_model(row["model"]), row["settings"]
    network = Architecture.known().get(settings["architecture"], Architecture)
    papers = settings["architecture"] == spec.architecture or (
        network.is_the_papers and Architecture.named(spec.architecture).is_the_papers
    )
    theirs = papers and settings["activation"] == spec.activation
    return dict(zip(PUBLISHED_COLUMNS, _POSTER[row["model"]], strict=True)) if theirs else {}
