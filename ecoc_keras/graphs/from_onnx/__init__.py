"""Turning an ONNX file into ordinary Keras layers, on which attacks, proofs, calibration and export all work.

`conversion` reads the file and walks its graph. `operators` and `windows` hold one rule for each ONNX operator, and
`nodes` holds what those rules work with.
"""
