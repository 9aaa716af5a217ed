"""Drawing figures from stored results. A run that lacks the results for a figure is left out of it.

`catalog` lists the figures, and says which results each one needs. The public function `figures`, which first makes the
missing results, is in `ecoc_keras.experiments.figures`.
"""
