"""Other people's weights, from Hugging Face or from a folder. Only safetensors files are opened, which hold no code."""

from pathlib import Path

import numpy as np

from ecoc_keras.errors import EcocError, first_line
from ecoc_keras.progress import say

FILE = "model.safetensors"
_PATIENCE_SECONDS = 5


def fetch(repository: str) -> Path:
    """The weights in Hugging Face's cache, downloaded if they aren't there yet."""
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(repository, FILE), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, FILE)
    try:
        # The download itself would retry for minutes before it gave up.
        hub.get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS)
        say(f"Downloading {repository} from Hugging Face.")
        return Path(hub.hf_hub_download(repository, FILE))
    except Exception as error:  # the hub's own errors, and those of whichever HTTP library it uses
        raise EcocError(
            f"Can't download {repository} ({first_line(error)}). Connect and try again; or fetch {url} on another "
            "machine, and pass its folder as --weights. --architecture compact needs no download."
        ) from error


def read_weights(place: Path) -> dict[str, np.ndarray]:
    """From a file, or from a folder that has one."""
    import safetensors
    import safetensors.numpy

    path = place / FILE if place.is_dir() else place
    if not path.is_file():
        raise EcocError(f"{path} doesn't exist. Give --weights a folder with a {FILE} in it.")
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise EcocError(f"Can't read {path} ({first_line(error)}). Download the model's {FILE} again.") from error
