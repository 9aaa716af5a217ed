"""This file has moved."""


# Former names, for files that still import them.
def __getattr__(name: str):  # type: ignore[no-untyped-def]
    from pkgutil import resolve_name

    homes = {"find_ending": "graphs.last_step:find_last_step"}
    if name not in homes:
        raise AttributeError(name)
    return resolve_name(f"ecoc_keras.{homes[name]}")
