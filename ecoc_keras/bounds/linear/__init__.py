"""Linear bounds (CROWN) and branch and bound. They compute in NumPy, on matrices that are read from the model's layers.

To prove an example is to show that the true class's lead over each other class stays above zero throughout the box of
allowed images. A lead is a linear function of the last layer's outputs. If each activation function is replaced by a
straight line that stays on the safe side of it, the lead becomes a linear function of the pixels, whose minimum over a
box is known exactly. That minimum is a lower bound on the real lead.

The method is that of three papers:

- CROWN (Zhang et al., 2018) puts in the lines, from the last layer back to the first.
- alpha-CROWN (Xu et al., 2021) optimises the lines' slopes by gradient ascent.
- beta-CROWN (Wang et al., 2021) splits a neuron's range in two where that isn't enough, and proves each half.

A neuron is *unstable* if its activation function bends within the range that its input can have. Only such neurons
need lines. Unlike the papers, we first fold all other neurons into the weights, and we allow for float32's rounding.

Read the files in this order:

    network     rewrites the model as sparse matrices between activation functions, once for all examples.
    problem     defines what is left of the network for one example: its unstable neurons.
    reduction   builds that problem, and finds each neuron's range on the way.
    relaxation  finds the lines under and over an activation function.
    dual        computes a bound from the lines, and optimises it.
    branching   splits the problem into subproblems.
    proving     takes one example through these steps.
"""
