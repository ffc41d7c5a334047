"""Fetches a recipe's archive into the cache, once."""

from pathlib import Path

import pooch

from easyfirst.errors import UserError
from easyfirst.files import cache_folder


def download(url: str, sha256: str | None, name: str, elsewhere: str) -> Path:
    """`elsewhere` says how else to get it."""
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, sha256 and f"sha256:{sha256}", name, cache_folder()))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name} could not be downloaded ({error}). Get {elsewhere}, and name the zip or its"
            " folder in `data.source`."
        ) from None
