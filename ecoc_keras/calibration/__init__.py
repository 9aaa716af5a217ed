"""Calibration: making a trained model's probabilities honest, and teaching it to recognise unfamiliar images.

- `held_out` chooses the images that a model may be calibrated on.
- `temperature` fits the probabilities.
- `unfamiliar_images` fits the test for unfamiliar images.
- `fitting` does both fits for a `Classifier`.

What has been fitted is saved with the model, so it is applied further down, by `coding.probabilities` and
`models.familiarity`.
"""
