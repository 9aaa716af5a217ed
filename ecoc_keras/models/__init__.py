"""Networks that output the logits of a code, and the `Classifier` that decodes them.

- `classifier` wraps any trained model for prediction and measurement, and `checks` tests it before it is measured.
- `building` puts a code on a user's backbone, and builds the paper's models, which `catalog` names.
- `architecture` is the base class of the networks that `train` can build, and `architectures/` holds ours.
- `keras_files` saves models, and opens them safely.
"""
