"""Experiments: one TOML file that asks for many runs, with their settings, seeds and measurements.

`experiment_file` reads the file, and `measurements` its [[measure]] tables. `running` trains and measures the runs.
`results` turns their figures into rows and tables.

`figures` and `demo` are here too, since they both measure and draw, and `report` may only draw.
"""
