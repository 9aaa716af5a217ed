"""Output codes: a matrix with one row (codeword) for each class, and one column for each bit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ecoc_keras import files, limits
from ecoc_keras.backend import Tensor, ops
from ecoc_keras.coding import codeword_search, hadamard
from ecoc_keras.coding.decodings import Decoding, Sigmoid, Tanh
from ecoc_keras.data.csv_files import number_in_cell, read_rows
from ecoc_keras.errors import EcocError, first_line, require_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELLED_CLASSES = 30
_FILE_LAYOUT = "Give one row of 0/1 or -1/+1 for each class, in the order of the classes."


class Code:
    """A matrix of codewords, and the activation that turns a network's logits into bits.

    `Code.hadamard` and `Code.identity` make the paper's codes, and `Code.random`, `Code.optimised` and `Code.learned`
    make others. Call `Code` itself to use a matrix of your own.

    Args:
        matrix: An array of shape (classes, bits) that holds only 0 and 1, or only -1 and +1. All rows must differ.
        activation: A name or a `Decoding`. The default is "sigmoid" for a one-hot matrix, whose rows are all zeros but
            for a single 1, and "tanh" for any other. "sigmoid" and "softmax" need a one-hot matrix. "tanh" and
            "identity" suit any matrix.

    Attributes:
        matrix: The codewords as the activation outputs them: 0/1 for sigmoid and softmax, and otherwise -1/+1.
        signs: The codewords as -1/+1, whatever the activation.
        decoding: The `Decoding` that `activation` names.
        min_distance: The number of bits in which the two closest codewords differ.

    >>> Code([[0, 0, 0], [1, 1, 0], [0, 1, 1]])
    <Code: 3 classes, 3 tanh bits, distance 2>
    """

    def __init__(self, matrix: ArrayLike, activation: str | Decoding | None = None) -> None:
        values = _checked_matrix(matrix)
        is_one_hot = bool((values >= 0).all() and (values.sum(axis=1) == 1).all())
        self.decoding = Decoding.of(activation or (Sigmoid if is_one_hot else Tanh))
        if not self.decoding.signed and not is_one_hot:
            raise EcocError(f"{self.activation} needs a one-hot code. This one's activation can be tanh or identity.")

        self.signs = np.where(values > 0, 1, -1).astype(np.float32)
        self.matrix = self.signs if self.decoding.signed else values
        self.matrix.flags.writeable = self.signs.flags.writeable = False

        distances = self.distances()
        self.min_distance = codeword_search.least_off_diagonal(distances)
        if self.min_distance == 0:
            first, second = np.argwhere(np.triu(distances == 0, 1))[0]
            raise EcocError(f"Classes {first} and {second} have the same codeword. Make every row different.")

    @classmethod
    def hadamard(cls, classes: int, bits: int | None = None) -> Code:
        """Return a tanh code that is made from the rows of Hadamard matrices.

        Args:
            classes: The number of codewords.
            bits: The length of a codeword. Round `classes` up to a power of two: if `bits` is a multiple of that, all
                codewords differ in at least half of their bits. The default is the shortest such length from 16 up.

        >>> Code.hadamard(10)
        <Code: 10 classes, 16 tanh bits, distance 8>
        """
        return cls(hadamard.new_matrix(*_checked_shape(classes, bits)).copy())

    @classmethod
    def random(cls, classes: int, bits: int | None = None, seed: int = 0) -> Code:
        """Return a tanh code whose bits are coin tosses, except that all rows differ and no column is constant."""
        return cls(codeword_search.random_matrix(*_checked_shape(classes, bits), np.random.default_rng(seed)))

    @classmethod
    def optimised(cls, classes: int, bits: int | None = None, seed: int = 0) -> Code:
        """Return a tanh code with the largest distances that a search of a few seconds finds.

        The distance between rows comes first, and then that between columns. The search starts from the Hadamard code
        of the same length, so its result is never worse than that.

        >>> code = Code.optimised(10, 18)
        >>> code.min_distance, code.plotkin_bound
        (10, 10)
        """
        rng = np.random.default_rng(seed)
        return cls(codeword_search.spread_apart(rng.permutation(cls.hadamard(classes, bits).signs), rng))

    @classmethod
    def learned(
        cls,
        similarity: ArrayLike,
        bits: int | None = None,
        similar_classes: Literal["near", "distant"] = "near",
        seed: int = 0,
    ) -> Code:
        """Return a tanh code whose distances follow how similar the classes are.

        No two codewords are closer than half of the minimum distance of the Hadamard code of the same length.

        Args:
            similarity: A symmetric matrix of shape (classes, classes) with values from -1 to 1, such as cosines.
            bits: The length of a codeword.
            similar_classes: Whether classes that are similar get "near" or "distant" codewords.
            seed: The seed of the codewords that the search starts from.
        """
        values = np.asarray(similarity, np.float64)
        if values.ndim != 2 or len(values) != values.shape[1] or not (np.abs(values) <= 1.001).all():
            raise EcocError("A similarity is a square matrix of values from -1 to 1. Give one row for each class.")
        if similar_classes not in ("near", "distant"):
            raise EcocError(f"similar_classes must be 'near' or 'distant'; got {similar_classes!r}.")
        start = np.random.default_rng(seed).permutation(cls.hadamard(len(values), bits).signs)
        likeness = (values + values.T) / 2 - values[~np.eye(len(values), dtype=bool)].mean()
        wanted = start.shape[1] / 2 * (1 - likeness if similar_classes == "near" else 1 + likeness)
        return cls(codeword_search.fitted_to_distances(start, wanted))

    @classmethod
    def identity(cls, classes: int, activation: str | Decoding = "softmax") -> Code:
        """Return the code of an ordinary classifier, which has one bit for each class.

        >>> Code.identity(10, "sigmoid")
        <Code: 10 classes, 10 sigmoid bits, distance 2>
        """
        require_whole("classes", classes, 2)
        limits.check_classes(classes)
        return cls(np.eye(classes), activation)

    @classmethod
    def of(cls, code: CodeLike) -> Code:
        """Return a `Code`, given a `Code`, a matrix, or the dictionary that `get_config` returns."""
        if isinstance(code, Code):
            return code
        if isinstance(code, dict) and {"matrix", "activation"} <= set(code):
            return cls(code["matrix"], Decoding.of(code["activation"], **code.get("settings", {})))
        return cls(code)  # type: ignore[arg-type]

    @property
    def classes(self) -> int:
        """The number of codewords."""
        return self.matrix.shape[0]

    @property
    def bits(self) -> int:
        """The length of a codeword, which is the number of logits that the network must output."""
        return self.matrix.shape[1]

    @property
    def activation(self) -> str:
        """The name of the activation, such as "tanh"."""
        return self.decoding.name

    def scores(self, logits: Tensor) -> Tensor:
        """Return how well the logits correlate with each codeword. The class with the largest score is the prediction.

            scores = activation(logits) @ matrix.T

        Args:
            logits: The network's outputs, of shape (batch, bits).

        Returns:
            A float32 tensor of shape (batch, classes).

        >>> np.asarray(Code([[1, 1], [1, -1]], "identity").scores([[2.0, -0.5]])).tolist()
        [[1.5, 2.5]]
        """
        return self.decoding.scores(as_float32(logits), self)

    def probabilities(self, logits: Tensor) -> Tensor:
        """Return the paper's class probabilities, which are the positive scores scaled to sum to one.

            probabilities = (max(scores, 0) + 1e-6) / sum over classes of the same

        Args:
            logits: The network's outputs, of shape (batch, bits).

        Returns:
            A float32 tensor of shape (batch, classes).
        """
        return self.decoding.probabilities(as_float32(logits), self)

    def wrong_bits(self, logits: Tensor, labels: np.ndarray) -> np.ndarray:
        """Return which bits of the logits disagree with the labels' codewords, as booleans of shape (batch, bits)."""
        return np.asarray(self.decoding.bits_on(logits)) != (self.signs > 0)[labels]

    def distances(self) -> np.ndarray:
        """Return the number of bits in which each pair of codewords differs, with the shape (classes, classes)."""
        return codeword_search.row_distances(self.signs)

    def column_distances(self) -> np.ndarray:
        """Return the number of classes in which each pair of columns differs, with the shape (bits, bits).

        A column and its negation ask the network the same question, so they count as having a distance of 0.
        """
        distances = codeword_search.row_distances(self.signs.T)
        return np.minimum(distances, self.classes - distances)

    @property
    def min_column_distance(self) -> int:
        """The distance between the two closest columns. Close columns tend to be wrong on the same images."""
        return codeword_search.least_off_diagonal(self.column_distances())

    @property
    def corrects(self) -> int:
        """The number of wrong bits that can never change the decoded class, if all bits are equally sure."""
        return (self.min_distance - 1) // 2

    @property
    def balance(self) -> np.ndarray:
        """For each bit, the share of the classes in which it is 1. A bit tells most if that is a half."""
        return (self.signs > 0).mean(axis=0)

    @property
    def plotkin_bound(self) -> int:
        """Plotkin's upper limit on `min_distance` for any code of this size. Short codes often can't reach it."""
        return codeword_search.plotkin_bound(self.classes, self.bits)

    def describe(self) -> str:
        """Return a few sentences on the code's distances and balance.

        >>> print(Code.hadamard(10).describe())  # doctest: +ELLIPSIS
        The code has 16 bits for 10 classes. Its codewords have a distance of at least 8 (Plotkin's bound is 8), ...
        """
        return (
            f"The code has {self.bits} bits for {self.classes} classes. Its codewords have a distance of at least "
            f"{self.min_distance} (Plotkin's bound is {self.plotkin_bound}), so the number of wrong bits that it "
            f"corrects is {self.corrects}. Its closest columns have a distance of {self.min_column_distance}, and each "
            f"column is 1 for {self.balance.min():.0%} to {self.balance.max():.0%} of the classes."
        )

    def draw(self, class_names: Sequence[str] | None = None) -> Figure:
        """Return a Matplotlib figure of the codewords, with a 1 in black, beside the distances between them."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        if class_names is not None and len(class_names) != self.classes:
            raise EcocError(f"The code has {self.classes} classes; got {len(class_names)} class names. Name each once.")
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        codewords, distances = figure.subplots(1, 2, width_ratios=(3, 2), sharey=True)
        codewords.imshow(self.signs, cmap="gray_r", aspect="auto", interpolation="nearest")
        codewords.set(title="Codewords", xlabel="Bit", ylabel="Class")
        shown = distances.imshow(np.ma.masked_equal(self.distances(), 0), aspect="auto", interpolation="nearest")
        distances.set(title=f"Distances (at least {self.min_distance})", xlabel="Class")
        figure.colorbar(shown, label="Bits that differ", ticks=MaxNLocator(integer=True))
        for axis in (codewords.xaxis, codewords.yaxis, distances.xaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        if class_names is not None and self.classes <= _MOST_LABELLED_CLASSES:
            codewords.set_yticks(range(self.classes), class_names, parse_math=False)
        return figure

    def extended(self, bits: int) -> Code:
        """Return a code of `bits` bits that starts with this one's columns, so that trained members stay useful.

        >>> Code.hadamard(10, 16).extended(32)
        <Code: 10 classes, 32 tanh bits, distance 16>
        """
        if not self.decoding.signed:
            raise EcocError("A one-hot code has one bit per class and can't grow. Extend a tanh model.")
        longer = Code(hadamard.append_columns(self.matrix, bits), self.decoding)
        if longer.min_distance < bits / 2:
            raise EcocError(
                f"The longer code's minimum distance would be {longer.min_distance}, below half of {bits} bits, "
                "because the original codewords are too close together. Start from a Hadamard code."
            )
        return longer

    def with_classes(self, classes: int, old_places: Sequence[int]) -> Code:
        """Return a code for more classes, in which our own keep their codewords, and the new ones get distant ones.

        Class k of this code becomes class `old_places[k]`. A one-hot code gains a bit for each new class.

        >>> Code.hadamard(10).with_classes(11, range(10))
        <Code: 11 classes, 16 tanh bits, distance 8>
        """
        if not self.decoding.signed:
            return self if classes == self.classes else Code.identity(classes, self.decoding)
        signs, rng = self.signs, np.random.default_rng(0)
        for _ in range(classes - self.classes):
            signs = np.vstack([signs, codeword_search.farthest_codeword(signs, rng)])
        if codeword_search.least_off_diagonal(codeword_search.row_distances(signs)) == 0:
            raise EcocError(f"A code of {self.bits} bits has no room for {classes} classes. Train a longer one anew.")
        places = np.concatenate([old_places, np.setdiff1d(np.arange(classes), old_places)])
        return Code(signs[np.argsort(places)] > 0, self.decoding)

    def get_config(self) -> dict[str, Any]:
        """Return the code as plain lists and strings, which `Code.of` turns back into a code."""
        config = {"matrix": self.matrix.astype(int).tolist(), "activation": self.activation}
        settings = self.decoding.to_json()
        return config | {"settings": settings} if settings else config

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash((self.matrix.tobytes(), self.activation))

    def __repr__(self) -> str:
        return f"<Code: {self.classes} classes, {self.bits} {self.activation} bits, distance {self.min_distance}>"


# Anything that `Code.of` accepts.
CodeLike = Code | dict[str, Any] | ArrayLike


def as_float32(logits: Tensor) -> Tensor:
    """Return logits as a float32 tensor. Decoding is always done in float32, even for a mixed-precision network."""
    return ops.cast(ops.convert_to_tensor(logits), "float32")


def _checked_shape(classes: int, bits: int | None) -> tuple[int, int]:
    """Return a new code's classes and bits as plain integers. The default is a whole Hadamard code, from 16 bits."""
    require_whole("classes", classes, 2)
    classes = int(classes)
    limits.check_classes(classes)
    if bits is None:
        return classes, max(16, hadamard.smallest_order(classes))
    require_whole("bits", bits)
    limits.check_bits(bits)
    fewest = (classes - 1).bit_length()
    if bits < fewest:
        raise EcocError(f"{bits} bits can't tell {classes} classes apart. Choose at least {fewest}.")
    return classes, int(bits)


def _checked_matrix(matrix: ArrayLike) -> np.ndarray:
    """Return a code matrix as a float32 array, and refuse anything but a table of 0/1 or of -1/+1."""
    try:
        values = np.array(matrix, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise EcocError("A code matrix holds numbers, in rows of equal length.") from error
    if values.ndim != 2:
        raise EcocError(f"A code matrix has one row per class and one column per bit; got shape {values.shape}.")
    limits.check_classes(values.shape[0])
    limits.check_bits(values.shape[1])
    if not (np.isin(values, (0, 1)).all() or np.isin(values, (-1, 1)).all()):
        raise EcocError(f"A code matrix holds only 0/1 or only -1/+1; got {np.unique(values)[:6].tolist()}.")
    return values


def read_code(path: Path) -> np.ndarray:
    """Return the code matrix in a `.npy` or CSV file. Titles and headers above a CSV file's first row are skipped."""
    if path.suffix.lower() == ".npy":
        try:
            return np.load(path, allow_pickle=False)
        except files.UNREADABLE as error:
            raise EcocError(f"Can't read {path} ({first_line(error)}). {_FILE_LAYOUT}") from error
    matrix: list[list[float]] = []
    for line, cells in read_rows(path):
        values = [value for value in map(number_in_cell, cells) if value is not None]
        if not matrix and _is_header(values):
            continue
        if len(values) < len(cells) or (matrix and len(values) != len(matrix[0])):
            raise EcocError(f"{path}, line {line} is not a row of the matrix: {', '.join(cells[:6])}. {_FILE_LAYOUT}")
        matrix.append(values)
    if not matrix:
        raise EcocError(f"{path} has no numbers. {_FILE_LAYOUT}")
    return np.array(matrix)


def _is_header(values: list[float]) -> bool:
    """Return whether a line with these numbers is a header: it has none, or it numbers the columns as 0, 1, 2..."""
    return not values or (len(values) > 2 and bool((np.diff(values) == 1).all()) and max(values) > 1)
