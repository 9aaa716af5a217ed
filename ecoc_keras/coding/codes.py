"""Output codes: one row (codeword) per class, one column per bit."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import files, limits
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding.decodings import Decoding, Sigmoid, Tanh
from ecoc_keras.data.csv_files import number, read_rows
from ecoc_keras.errors import EcocError, first_line, require_whole

_DRAWS = 64


class Code:
    """A code matrix, and the activation that turns a network's logits into its bits.

    Args:
        matrix: Of shape (classes, bits), with only 0/1 or only -1/+1. Rows must differ.
        activation: A name or a `Decoding`. A matrix with a single 1 in each row of zeros is one-hot, and its default
            is "sigmoid"; "softmax" suits it too. Any other is stored as -1/+1 and read through "tanh" (the default)
            or "identity".

    >>> Code([[0, 0, 0], [1, 1, 0], [0, 1, 1]]).min_distance
    2
    """

    def __init__(self, matrix: ArrayLike, activation: str | Decoding | None = None) -> None:
        try:
            values = np.array(matrix, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise EcocError("A code matrix holds numbers, in rows of equal length.") from error
        if values.ndim != 2:
            raise EcocError(f"A code matrix has one row per class and one column per bit; got shape {values.shape}.")
        limits.check_classes(values.shape[0])
        limits.check_bits(values.shape[1])
        zero_one = bool(np.isin(values, (0, 1)).all())
        if not zero_one and not np.isin(values, (-1, 1)).all():
            raise EcocError(f"A code matrix holds only 0/1 or only -1/+1; got {np.unique(values)[:6].tolist()}.")
        one_hot = zero_one and bool((values.sum(axis=1) == 1).all())
        self.decoding = Decoding.of(activation or (Sigmoid if one_hot else Tanh))
        if not self.decoding.signed and not one_hot:
            raise EcocError(f"{self.activation} needs a one-hot code. This one's activation can be tanh or identity.")
        self.signs = np.where(values > 0, 1, -1).astype(np.float32)
        self.matrix = self.signs if self.decoding.signed else values
        self.matrix.flags.writeable = self.signs.flags.writeable = False
        distances = self.distances() + np.diag(np.full(self.classes, self.bits + 1))
        self.min_distance = int(distances.min())
        if self.min_distance == 0:
            first, second = np.argwhere(distances == 0)[0]
            raise EcocError(f"Classes {first} and {second} have the same codeword. Make every row different.")

    @property
    def activation(self) -> str:
        return self.decoding.name

    @property
    def classes(self) -> int:
        return self.matrix.shape[0]

    @property
    def bits(self) -> int:
        return self.matrix.shape[1]

    def scores(self, logits: Tensor) -> Tensor:
        """From logits (batch, bits) to each class's correlation (batch, classes). The largest is the prediction."""
        return self.decoding.scores(ops.cast(ops.convert_to_tensor(logits), "float32"), self)

    def probabilities(self, logits: Tensor) -> Tensor:
        """From logits (batch, bits) to the paper's class probabilities (batch, classes)."""
        return self.decoding.probabilities(ops.cast(ops.convert_to_tensor(logits), "float32"), self)

    def distances(self) -> np.ndarray:
        """Hamming distances between all codewords, of shape (classes, classes)."""
        return ((self.bits - self.signs @ self.signs.T) / 2).astype(int)

    @classmethod
    def identity(cls, classes: int, activation: str | Decoding = "softmax") -> Code:
        """One bit for each class, as an ordinary classifier has."""
        require_whole("classes", classes, 2)
        limits.check_classes(classes)
        return cls(np.eye(classes), activation)

    @classmethod
    def hadamard(cls, classes: int, bits: int | None = None) -> Code:
        """Codewords that differ in at least half of their bits. The default length is the shortest from 16 up."""
        require_whole("classes", classes, 2)
        limits.check_classes(classes)
        bits = max(16, _smallest_order(classes)) if bits is None else bits
        return cls(_lengthen(np.empty((classes, 0), np.float32), bits))

    def extended(self, bits: int) -> Code:
        """This code with Hadamard columns appended, up to `bits`."""
        if not self.decoding.signed:
            raise EcocError("A one-hot code has one bit per class and can't grow. Extend a tanh model.")
        longer = Code(_lengthen(self.matrix, bits), self.decoding)
        if longer.min_distance < bits / 2:
            raise EcocError(
                f"The longer code's minimum distance would be {longer.min_distance}, below half of {bits} bits, "
                "because the original's is. Start from a Hadamard code."
            )
        return longer

    def get_config(self) -> dict[str, Any]:
        own = {"settings": settings} if (settings := self.decoding.to_json()) else {}
        return {"matrix": self.matrix.astype(int).tolist(), "activation": self.activation, **own}

    @classmethod
    def of(cls, code: CodeLike) -> Code:
        """A code from a code, its config or its matrix."""
        if isinstance(code, Code):
            return code
        if isinstance(code, dict) and {"matrix", "activation"} <= set(code):
            return cls(code["matrix"], Decoding.of(code["activation"], **code.get("settings", {})))
        return cls(code)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash((self.matrix.tobytes(), self.activation))

    def __repr__(self) -> str:
        return f"<Code: {self.classes} classes, {self.bits} {self.activation} bits, distance {self.min_distance}>"


CodeLike = Code | dict[str, Any] | ArrayLike


def _smallest_order(classes: int) -> int:
    return 1 << (classes - 1).bit_length()


def _lengthen(columns: np.ndarray, bits: int) -> np.ndarray:
    """Append Hadamard blocks. Codewords differ in half of each block, and so in half of the whole."""
    require_whole("bits", bits)
    limits.check_bits(bits)
    classes, have = columns.shape
    unit = _smallest_order(classes)
    if bits <= have or (bits - have) % unit:
        examples = ", ".join(str(have + unit * step) for step in (1, 2, 3))
        raise EcocError(f"A Hadamard code for {classes} classes can have {examples}... bits here; got {bits}.")
    while columns.shape[1] < bits:
        order = 1 << ((bits - columns.shape[1]).bit_length() - 1)
        columns = min((np.hstack([columns, block]) for block in _candidate_blocks(columns, order)), key=_waste)
    return columns


def sylvester_rows(rows: ArrayLike, order: int) -> np.ndarray:
    """Of Sylvester's matrix, whose entry (r, c) is -1 where r and c share an odd number of set bits."""
    return 1 - 2 * (np.bitwise_count(np.bitwise_and.outer(rows, np.arange(order))) % 2).astype(np.float32)


def _candidate_blocks(taken: np.ndarray, order: int) -> Iterator[np.ndarray]:
    classes, have = taken.shape
    rng = np.random.default_rng([classes, order, have])
    # With many classes nearly every draw is good, and each costs more to score.
    for _ in range(_DRAWS if classes <= 64 else 2):
        block = sylvester_rows(rng.choice(order, classes, replace=False), order)
        if have:
            # Negating rows keeps them orthogonal, and moves the columns away from those already taken.
            block *= rng.choice(np.array([-1, 1], np.float32), (classes, 1))
        yield _repair_constant_columns(block, taken, rng)


def _splits(columns: np.ndarray) -> set[bytes]:
    """The different ways in which columns divide the classes. A column and its complement divide them alike."""
    return {split.tobytes() for split in np.packbits((columns == columns[0]).T, axis=1)}


def _repair_constant_columns(block: np.ndarray, taken: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A constant column adds to no distance, so replacing it can only move codewords apart."""
    classes = len(block)
    used = _splits(np.hstack([taken, block]))
    for index in np.flatnonzero(np.abs(block.sum(axis=0)) == classes):
        for attempt in range(_DRAWS):
            ones = classes // 2 if attempt < _DRAWS // 2 else rng.integers(1, classes)
            block[:, index] = np.where(rng.permutation(classes) < ones, 1, -1)
            split = _splits(block[:, [index]])
            if not split <= used:
                break
        used |= split
    return block


def _waste(columns: np.ndarray) -> tuple[int, float]:
    """Repeated columns first, then how unevenly the columns divide the classes."""
    return columns.shape[1] - len(_splits(columns)), float((columns.sum(axis=0, dtype=np.float64) ** 4).sum())


# The code matrix of the authors' released scripts.


def released_matrix(bits: int) -> np.ndarray:
    """All rows of Sylvester's matrix, with the first entry of every other one negated, and shuffled both ways."""
    matrix, rng = sylvester_rows(np.arange(bits), bits), np.random.default_rng(0)
    matrix[::2, 0] = -1
    return matrix[rng.permutation(bits)][:, rng.permutation(bits)]


def in_place_of(code: Code) -> Code:
    """A row for each class, where the scripts have a matrix of this kind and length."""
    has_one = code.decoding.signed and code.bits.bit_count() == 1
    return Code(released_matrix(code.bits)[: code.classes], code.decoding) if has_one else code


def spare_rows(code: Code) -> np.ndarray:
    """Those that the scripts' ensembles keep too, as classes that don't exist. No other code has any."""
    fits = code.decoding.signed and code.bits.bit_count() == 1 and code.classes < code.bits
    return released_matrix(code.bits)[code.classes :] if fits and in_place_of(code) == code else code.signs[:0]


# A code matrix from a user's file.


_WANTED = "Give one row of 0/1 or -1/+1 for each class, in the order of the classes."


def read_code(path: Path) -> np.ndarray:
    """From an `.npy`, or from a CSV, whose title and header are passed over."""
    if path.suffix.lower() == ".npy":
        try:
            return np.load(path, allow_pickle=False)
        except files.UNREADABLE as error:
            raise EcocError(f"Can't read {path} ({first_line(error)}). {_WANTED}") from error
    matrix: list[list[float]] = []
    for line, cells in read_rows(path):
        values = [value for value in map(number, cells) if value is not None]
        counts_columns = len(values) > 2 and bool((np.diff(values) == 1).all()) and max(values) > 1
        if not matrix and (not values or counts_columns):
            continue
        if len(values) < len(cells) or len(values) != len((matrix or [values])[0]):
            raise EcocError(f"{path}, line {line} is not a row of the matrix: {', '.join(cells[:6])}. {_WANTED}")
        matrix.append(values)
    if not matrix:
        raise EcocError(f"{path} has no numbers. {_WANTED}")
    return np.array(matrix)
