"""Making the measurements that are asked for, and choosing which stored results a table shows.

A `Measurement` is something to find out about a model, and a `Result` is what was found.

- `evaluating` and `attack_and_certify` make measurements, which `catalog` finds by name.
- `run_results` chooses one result for each measurement, where a run has several.
- `rows` puts the chosen results into a table's row, with the help of `probabilities` and `notes`.
"""
