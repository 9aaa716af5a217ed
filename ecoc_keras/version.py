"""The package's version, which `setup.cfg` reads and which every stored record names."""

__version__ = "0.2.0"
