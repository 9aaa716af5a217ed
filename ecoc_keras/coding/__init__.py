"""Error-correcting output codes: the idea of the paper, usable with any Keras model.

An ordinary classifier has one output for each class, so one wrong output is enough to change its answer. With an output
code, each class has a *codeword* of several bits, and the network outputs one logit for each bit. The prediction is the
class whose codeword agrees best with the outputs. Codewords differ in many bits, so a few wrong bits change nothing:

    score[class] = sum over bits of activation(logit[bit]) * codeword[class, bit]

>>> import numpy as np
>>> from ecoc_keras import Code
>>> code = Code.hadamard(classes=10, bits=16)
>>> logits = 5 * code.signs[[7]]  # These logits spell the codeword of class 7.
>>> logits[0, :3] *= -1  # Three of the 16 bits go wrong.
>>> int(np.argmax(code.scores(logits)))
7

The files are best read in this order:

- `codes`: `Code`, a matrix of codewords together with its activation.
- `hadamard`: how we choose codewords that lie far apart, as the paper does.
- `codeword_search`: other ways to choose them.
- `decodings`: `Decoding`, the rule that turns logits into class scores, such as tanh or softmax.
- `bit_losses`: the formulas of the paper's three losses.
- `probabilities`: how scores become calibrated probabilities.
- `layers` and `losses`: the Keras layers, losses and metric, for a model that you `compile` and `fit` yourself.
- `criteria`: `Criterion`, the losses that `ecoc_keras.train` chooses among by name.

The paper is Verma and Swami, "Error Correcting Output Codes Improve Probability Estimation and Adversarial Robustness
of Deep Neural Networks", NeurIPS 2019.
"""
