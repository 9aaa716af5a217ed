"""Runs on disk.

A run is a folder. It holds a model (`model.keras`), the record of how that was made (`run.json`), the record of the
images that it has seen (`split.npz` and `seen-images.npz`), and whatever has been measured on it (`results/`). A result
is served only for exactly the weights, data, settings and code that produced it. Every file is written whole or not at
all, and by one process at a time.

- `runs` opens a folder as a `Run`, and `records` says what its JSON files hold.
- `results` stores and finds results.
- `image_records` stores the record of a run's images, and `run_data` finds those images again. `ancestry` follows the
  record from one model to those that are made from it.
- `loading` loads the model, `model_file` rewrites it, and `writing` locks and replaces a run.
- `migrations` converts what earlier releases stored. No other code knows their formats.
"""
