"""auto_LiRPA's side of lirpa.py. It needs an old PyTorch, so this runs in a Python of its own.

Its arguments are two .npz files. The first has a reference model's weights. The second has `images`, `labels` and
`eps`, and says which images the model gets `right` and which our attack left `unbroken`.
"""

import json
import sys
import time
from importlib import metadata
from typing import Any

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch import nn

CLASSES = 10
# These batch sizes were the fastest that we found. The optimised method keeps slopes for one example's unstable
# neurons, so each example needs a new BoundedModule.
BATCHES = {"CROWN": 4, "CROWN-Optimized": 1}


class Block(nn.Module):
    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, 16, 3, stride, 1), nn.Conv2d(16, 16, 3, 1, 1)
        self.shortcut = nn.Sequential(*[nn.Conv2d(inputs, 16, 1, stride)] * (stride > 1))

    def forward(self, x: Any) -> Any:
        return torch.relu(self.conv2(torch.relu(self.conv1(x))) + self.shortcut(x))


class ResNet2b(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.layer1 = nn.Conv2d(3, 8, 3, 2, 1), nn.Sequential(Block(8, 2), Block(16, 1))
        self.linear1, self.linear2 = nn.Linear(1024, 100), nn.Linear(100, CLASSES)

    def forward(self, x: Any) -> Any:
        return self.linear2(torch.relu(self.linear1(self.layer1(torch.relu(self.conv1(x))).flatten(1))))


def small_mnist() -> nn.Module:
    convolutions = nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, CLASSES))


def main(weights_file: str, task_file: str) -> None:
    weights, task = {name: torch.tensor(each) for name, each in np.load(weights_file).items()}, np.load(task_file)
    colour = "conv1.weight" in weights
    network = ResNet2b() if colour else small_mnist()
    network.load_state_dict(weights)
    scales = ([0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]) if colour else ([0.0], [1.0])
    mean, deviation = (torch.tensor(each)[:, None, None] for each in scales)
    images, labels = torch.tensor(task["images"]).permute(0, 3, 1, 2), torch.tensor(task["labels"]).long()
    centre, lower, upper = (
        ((images + sign * float(task["eps"])).clamp(0, 1) - mean) / deviation for sign in (0, -1, 1)
    )
    assert ((network(centre).argmax(1) == labels).numpy() == task["right"]).all()
    identity = torch.eye(CLASSES)
    margins = torch.stack([(identity[c] - identity)[torch.arange(CLASSES) != c] for c in range(CLASSES)])[labels]
    stop_at_a_proof = {"stop_criterion_func": lambda least: (least > 0).all(dim=1, keepdim=True)}

    def wrapped(**options: bool) -> Any:
        return BoundedModule(network.eval(), centre[:1], {"optimize_bound_args": stop_at_a_proof, **options})

    def timed(bounded: Any, part: np.ndarray, method: str) -> tuple[list[int], float]:
        box = BoundedTensor(centre[part], PerturbationLpNorm(norm=np.inf, x_L=lower[part], x_U=upper[part]))
        started = time.perf_counter()
        with torch.set_grad_enabled(method != "CROWN"):
            least = bounded.compute_bounds((box,), C=margins[part], method=method, bound_upper=False)[0]
        return part[(least > 0).all(1).numpy()].tolist(), time.perf_counter() - started

    def prove(rows: np.ndarray, method: str) -> dict[str, Any]:
        shared, found = wrapped(), []
        for start in range(0, len(rows), BATCHES[method]):
            part = rows[start : start + BATCHES[method]]
            try:
                found.append(timed(shared if method == "CROWN" else wrapped(), part, method))
            except AssertionError:  # Its sparse slopes fail on a few examples. The failed attempt isn't timed.
                found.append(timed(wrapped(sparse_spec_alpha=False), part, method))
        return {"proved": [row for rows, _ in found for row in rows], "seconds": sum(each for _, each in found)}

    plain = prove(np.flatnonzero(task["right"]), "CROWN")
    optimised = prove(np.setdiff1d(np.flatnonzero(task["unbroken"]), plain["proved"]), "CROWN-Optimized")
    print(json.dumps({"name": f"auto_LiRPA {metadata.version('auto_LiRPA')}", "plain": plain, "optimised": optimised}))


if __name__ == "__main__":
    main(*sys.argv[1:])
