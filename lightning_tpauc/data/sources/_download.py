"""Downloads that are checked, and that appear whole or not at all."""

import http.client
import tempfile
from pathlib import Path

from lightning_tpauc._extras import needs_extra


def download_folder(url: str, md5: str, root: Path, folder: str) -> None:
    """Fetch an archive and move the ``folder`` that it holds into ``root``, unless that is there already."""
    with needs_extra("images", "Downloading a data set"):
        from torchvision.datasets.utils import download_and_extract_archive

    if (root / folder).is_dir():
        return
    root.mkdir(parents=True, exist_ok=True)
    # Hidden, so that what a killed process leaves behind is never listed as data.
    with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as scratch:
        try:
            download_and_extract_archive(url, scratch, md5=md5)
        except (OSError, http.client.HTTPException, RuntimeError) as error:  # the last is for a wrong checksum
            raise OSError(f"Could not download {url}: {error} Try again, or unpack it into {root} yourself.") from None
        try:
            Path(scratch, folder).rename(root / folder)
        except OSError:
            if not (root / folder).is_dir():  # else another node that shares the folder finished first
                raise
