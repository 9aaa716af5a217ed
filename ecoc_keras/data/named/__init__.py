"""Public data sets that are given by name, such as "mnist"."""
