"""The optimisers that `--optimizer` and recipes can name."""

from typing import Any, ClassVar

from ecoc_keras.backend import Model, keras
from ecoc_keras.seams import Seam
from ecoc_keras.settings import Positive, Share


class Optimizer(Seam):
    """A way to make a Keras optimiser. A subclass needs a `name` and `make`, and its fields are stored with the run.

    Attributes:
        default_decay: The weight decay if neither an option nor the recipe gives one.

    >>> class Adagrad(Optimizer):
    ...     name = "adagrad"
    ...     def make(self, rate, weight_decay, member):
    ...         return keras.optimizers.Adagrad(rate, weight_decay=weight_decay)
    """

    kind = "optimizer"
    home = __name__
    default_decay: ClassVar[float] = 0.0

    def make(self, rate: Any, weight_decay: float | None, member: Model) -> Any:
        """Return a new Keras optimiser for one member.

        Args:
            rate: The learning rate, in any form that Keras takes: a number, a schedule or a function.
            weight_decay: The decoupled weight decay, or None for no decay.
            member: The network that is to be trained.
        """
        raise NotImplementedError


class Adam(Optimizer):
    """Adam with the defaults of Keras."""

    name = "adam"

    def make(self, rate: Any, weight_decay: float | None, member: Model) -> Any:
        return keras.optimizers.Adam(rate, weight_decay=weight_decay)


class AdamW(Adam):
    """Adam with weight decay by default."""

    name = "adamw"
    default_decay = 0.004


class Sgd(Optimizer):
    """Stochastic gradient descent with a Nesterov momentum of 0.9."""

    name = "sgd"

    def make(self, rate: Any, weight_decay: float | None, member: Model) -> Any:
        return keras.optimizers.SGD(rate, momentum=0.9, nesterov=True, weight_decay=weight_decay)


class RmsProp(Optimizer):
    """RMSprop with the defaults of Keras."""

    name = "rmsprop"

    def make(self, rate: Any, weight_decay: float | None, member: Model) -> Any:
        return keras.optimizers.RMSprop(rate, weight_decay=weight_decay)


class Muon(Optimizer):
    """Muon for hidden convolutions, and Adam for all other weights. The run's learning rate is Adam's.

    Attributes:
        ratio: Muon's learning rate, as a multiple of Adam's.
        normalised_ratio: The same, for convolutions that are followed by batch normalisation.
        momentum: Muon's Nesterov momentum.
    """

    name = "muon"

    ratio: Positive = 5.0
    normalised_ratio: Positive = 7.0
    momentum: Share = 0.8

    def make(self, rate: Any, weight_decay: float | None, member: Model) -> Any:
        from ecoc_keras.training.muon import ConvolutionMuon

        return ConvolutionMuon(member, **dict(self), learning_rate=rate, weight_decay=weight_decay)
