"""What all measurements share. A measurement is anything to find out about a model, such as an attack or a proof.

`base` has the base class, and `subject` the model and test images that are measured. `batches` cuts a measurement into
tasks, and `running` runs them. `benign` has the measurements on clean images, and `statistics` the formulas.
"""
