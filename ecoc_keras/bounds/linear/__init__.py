"""Linear bounds, and branch and bound. They compute in NumPy, on matrices that are read from the model's layers.

`network` reads the matrices, `reduction` cuts them down to the `problem` of one example, `relaxation` and `dual` bound
that problem, and `branching` splits it. `proving` takes one example through these steps.
"""
