"""Attacking the weights and not the image: how few flipped bits it takes to ruin a model, or to mislead it unnoticed.

The attacker knows the model, holds a few training images, and can flip any bit of a kernel that is stored in 8 bits.
Several searches with different losses race on those images, and the first to reach the goal there wins. Test images
never choose a flip. They only score the winner's flips, and say when the goal is really reached.
"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from ecoc_keras.attacks.base import BaseAttack, ClassName, TargetClassSetting, class_name
from ecoc_keras.data.dataset import Split, sample_indices
from ecoc_keras.data.pixels import as_floats
from ecoc_keras.errors import EcocError, UnsuitedModelError
from ecoc_keras.measurement.base import Batch, Selection, Summary
from ecoc_keras.measurement.statistics import share_of
from ecoc_keras.measurement.subject import Subject
from ecoc_keras.models.decisions import Decisions
from ecoc_keras.settings import Count
from ecoc_keras.store.results import Arrays, Result

if TYPE_CHECKING:
    from ecoc_keras.attacks.bit_flips.search import ProgressiveSearch

# A stealthy attack must send this share of the source class to the target, and keep as much of the others' accuracy.
_STEALTHY_SHARE = 0.9
# The default sample has at most this many pixels, since all of it is kept in memory and scored after every flip.
_MOST_PIXELS = 2**24
_MEMORY_BYTES = 2**29


class BitFlips(BaseAttack):
    """Counts the bits that an attacker must flip in the 8-bit kernels to reach a goal. The stored model isn't changed.

    Its `record` has the number of `flips`, whether the attack `succeeded`, and the `flipped_bits` in order, each with
    the test accuracy after it. Its `accuracy` is that after the last flip.
    """

    name = "bit-flips"
    description = "the fewest flipped bits in the 8-bit weights that halve the accuracy, or redirect one class"
    measure = "accuracy after the last flip"
    evidence = None
    makes_images = False
    is_one_batch = True

    goal: Literal["halve", "stealthy"] = Field(
        default="halve",
        description="With `halve`, the accuracy must fall by half. With `stealthy`, nine tenths of --source-class must "
        "be taken for --target-class, while the other classes keep nine tenths of their accuracy. Default: halve.",
    )
    source_class: ClassName | None = Field(
        default=None,
        description="The class that a stealthy attack redirects. Default: the first that isn't the target.",
    )
    target_class: TargetClassSetting = None
    most_flips: Count = Field(default=1000, description="Give up after this many flips. Default: 1000.")
    attacker_images: Count = Field(
        default=256, description="How many training images the attacker holds. Default: 256."
    )
    protect_first_layer: bool = Field(
        default=False, description="Flip no bit in the kernels that read the image, as if their memory were protected."
    )

    def suited(self, subject: Subject) -> Self:
        """Fill in the two classes of a stealthy attack, by their names."""
        if self.goal == "halve":
            if self.source_class or self.target_class:
                raise EcocError("Halving the accuracy aims at no class. Add --goal stealthy, or drop the class.")
            return self
        names = subject.class_names
        source, target = (each and class_name(each, names) for each in (self.source_class, self.target_class))
        source = source or next(name for name in names if name != target)
        target = target or next(name for name in names if name != source)
        if source == target:
            raise EcocError(f"The source and the target are both the class {source}. Choose two different classes.")
        return self.but(source_class=source, target_class=target)

    @property
    def passes(self) -> int:
        return 50

    def select(self, subject: Subject, examples: int | None, seed: int) -> Selection:
        """Choose the test images, and the attacker's. Without training images, half of the test set stands in."""
        order = sample_indices(subject.test_examples, subject.test_examples, seed)
        scored, set_aside = np.split(order, [len(order) if subject.train else math.ceil(len(order) / 2)])
        default = min(self.default_examples or 1, _MOST_PIXELS // math.prod(subject.working_size[:2]))
        scored = scored[: examples or default]

        def known() -> Split:
            pool = subject.train() if subject.train else subject.test().take(set_aside)
            return self._attackers_images(pool, list(subject.class_names), seed)

        return Selection(scored, {"examples": len(scored), "seed": seed}, known=known)

    def _attackers_images(self, pool: Split, class_names: list[str], seed: int) -> Split:
        """Draw the attacker's images from the pool. For a stealthy attack, a third are of the source class."""
        order, count = sample_indices(len(pool), len(pool), seed), self.attacker_images
        if self.source_class is None:
            return pool.take(order[:count])
        is_source = pool.labels[order] == class_names.index(self.source_class)
        sources = order[is_source][: math.ceil(count / 3)]
        return pool.take(np.concatenate([sources, order[~is_source][: max(1, count - len(sources))]]))

    def run(self, batch: Batch) -> Arrays:
        """Flip bits until the goal is reached on the test images. "predicted" has a column for each number of flips."""
        from ecoc_keras.graphs.quantised import IncrementalPass, flip_bits

        network, code = batch.classifier.quantised(), batch.classifier.code
        assert batch.known is not None
        self._require_usable_labels(batch, batch.known.labels, "the attacker's images", "Add training images.")
        self._require_usable_labels(batch, batch.labels, "the test images that were drawn", "Raise --examples.")
        scoring = IncrementalPass(network, batch.images, _MEMORY_BYTES)

        def predictions() -> np.ndarray:
            return Decisions.of_logits(scoring.logits(), code).judged(batch.labels).astype(np.int16)

        levels, predicted, flipped, succeeded = network.levels.copy(), [predictions()], [], False
        search = self._fastest_search(batch)
        for kernel, bit in self._flips_of(search):
            flip_bits(levels, bit)
            scoring.change(levels, kernel)
            predicted.append(predictions())
            flipped.append(network.describe(kernel, bit))
            batch.report(f"{len(flipped)} flips, accuracy {np.mean(predicted[-1] == batch.labels):.1%}")
            if succeeded := self._shortfall(batch, batch.labels, predicted[0], predicted[-1]) <= 0:
                break
        return {
            "labels": batch.labels.astype(np.int16),
            "predicted": np.stack(predicted, axis=1),
            "correct": predicted[-1] == batch.labels,
            "classes": np.array(self._classes(batch), int),
            "succeeded": np.array([succeeded]),
            "loss": np.array([search.loss_name]),
            **{f"flip_{key}": np.array([each[key] for each in flipped]) for key in (flipped[0] if flipped else ())},
        }

    def _classes(self, batch: Batch) -> list[int]:
        """Return the numbers of the source and the target class, or nothing if the goal is to halve the accuracy."""
        return [batch.classifier.class_names.index(name) for name in (self.source_class, self.target_class) if name]

    def _require_usable_labels(self, batch: Batch, labels: np.ndarray, which: str, remedy: str) -> None:
        """Refuse a set of images that is empty or, for a stealthy attack, lacks the source class or all others."""
        if not len(labels):
            raise EcocError(f"There are none of {which}. {remedy}")
        if self.goal == "stealthy" and len(np.unique(labels == self._classes(batch)[0])) < 2:
            raise EcocError(f"A stealthy attack needs {self.source_class} and another class among {which}. {remedy}")

    def _shortfall(self, batch: Batch, labels: np.ndarray, before: np.ndarray, now: np.ndarray) -> float:
        """Return by what share the predictions `now` miss the goal. It is zero or less if they reach it."""
        if self.goal == "halve":
            return float(np.mean(now == labels) - np.mean(before == labels) / 2)
        source, target = self._classes(batch)
        others = labels != source
        lost = _STEALTHY_SHARE * np.mean((before == labels)[others]) - np.mean((now == labels)[others])
        return float(max(_STEALTHY_SHARE - np.mean(now[~others] == target), lost))

    def _fastest_search(self, batch: Batch) -> ProgressiveSearch:
        """Run a search with each loss, side by side, and return the first to reach the goal on the attacker's images.

        If none does, the one that comes nearest is returned.
        """
        from ecoc_keras.attacks.bit_flips.search import Aim, ProgressiveSearch, losses_for

        assert batch.known is not None
        network, code, labels = batch.classifier.quantised(), batch.classifier.code, batch.known.labels
        protected = network.first_kernels() if self.protect_first_layer else []
        kernels = [index for index in range(len(network.kernels)) if index not in protected]
        if not kernels:
            raise UnsuitedModelError("The model has no kernel but its first layer's. Drop --protect-first-layer.")
        classes = labels
        if self.goal == "stealthy":
            source, target = self._classes(batch)
            classes = np.where(labels == source, target, labels)
        aim = Aim(code, as_floats(batch.known.images[:]), classes, towards=self.goal == "stealthy")
        searches = [ProgressiveSearch(network, kernels, aim, name) for name in losses_for(code)]

        def predictions(search: ProgressiveSearch) -> np.ndarray:
            return Decisions.of_logits(search.logits(), code).judged(labels)

        before, running = predictions(searches[0]), list(searches)

        def shortfall(search: ProgressiveSearch) -> float:
            return self._shortfall(batch, labels, before, predictions(search))

        while running:
            search = min(running, key=lambda each: len(each.flips))
            if search.flips and shortfall(search) <= 0:
                return search
            batch.report(f"searching, {len(search.flips)} flips")
            if len(search.flips) >= self.most_flips or not search.advance():
                running.remove(search)
        return min(searches, key=shortfall)

    def _flips_of(self, search: ProgressiveSearch) -> Iterator[tuple[int, int]]:
        """Yield a search's flips, and let it go on when those are used up, for as long as it finds any that help."""
        for index in range(self.most_flips):
            if index == len(search.flips) and not search.advance():
                return
            yield search.flips[index]

    def summarise(self, outcomes: Arrays) -> Summary:
        labels, predicted = outcomes["labels"], outcomes["predicted"]
        is_right = predicted == labels[:, None]
        figures = {"accuracy": is_right.mean(axis=0)}
        if self.goal == "stealthy":
            source, target = outcomes["classes"]
            figures["redirected"] = (predicted[labels == source] == target).mean(axis=0)
            figures["others_accuracy"] = is_right[labels != source].mean(axis=0)
        columns = {name.removeprefix("flip_"): values for name, values in outcomes.items() if name.startswith("flip_")}
        columns |= {name: values[1:] for name, values in figures.items()}
        count = predicted.shape[1] - 1
        return share_of(outcomes, outcomes["correct"]) | {
            "flips": count,
            "succeeded": bool(outcomes["succeeded"][0]),
            "loss": str(outcomes["loss"][0]),
            "quantised_accuracy": float(figures["accuracy"][0]),
            "flipped_bits": [
                {name: values[flip].tolist() for name, values in columns.items()} for flip in range(count)
            ],
        }

    @classmethod
    def figure(cls, record: Summary) -> Summary:
        return {"count": record["flips"], "is_lower_bound": not record["succeeded"], "examples": record["examples"]}

    @classmethod
    def row_entries(cls, result: Result) -> dict[str, Any]:
        return {name: result.record[name] for name in ("succeeded", "loss", "quantised_accuracy")}

    @classmethod
    def note(cls, record: Summary) -> str:
        settings, flips = record["settings"], record["flips"]
        count = f"{flips:,} flipped bit{'' if flips == 1 else 's'} in its 8-bit weights"
        if settings["protect_first_layer"]:
            count += " outside the first layer"
        goal = "halve its accuracy"
        if settings["goal"] == "stealthy":
            goal = f"send the class {settings['source_class']} to {settings['target_class']} and spare the others"
        verb = "are enough" if flips != 1 else "is enough"
        return (
            f"{count} {verb if record['succeeded'] else 'failed'} to {goal}. "
            f"The accuracy on {record['examples']:,} test images goes from "
            f"{record['quantised_accuracy']:.1%} to {record['accuracy']:.1%}."
        )

    @classmethod
    def details(cls, record: Summary) -> list[str]:
        lines = [f"The search with the {record['loss']} loss did best on the attacker's images. Its flips are:"]
        for number, flip in enumerate(record["flipped_bits"], 1):
            place = f"kernel {flip['kernel']} ({flip['name']}), weight {flip['weight']}, bit {flip['bit']}"
            line = f"{number}. {place}: accuracy {flip['accuracy']:.1%}"
            if "redirected" in flip:
                line += f", {flip['redirected']:.1%} redirected, other classes {flip['others_accuracy']:.1%}"
            lines.append(line)
        return lines
