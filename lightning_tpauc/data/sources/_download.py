"""Downloads that are checked, and that appear whole or not at all."""

import hashlib
import http.client
import tempfile
import urllib.request
from pathlib import Path

from tqdm import tqdm


def download_folder(url: str, md5: str, root: Path, folder: str) -> None:
    """Fetch an archive and move the ``folder`` that it holds into ``root``, unless that is there already."""
    from torchvision.datasets.utils import extract_archive

    if (root / folder).is_dir():
        return
    root.mkdir(parents=True, exist_ok=True)
    # Hidden, so that what a killed process leaves behind is never listed as data.
    with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as scratch:
        archive = Path(scratch, url.rpartition("/")[2])
        digest = hashlib.md5(usedforsecurity=False)
        try:
            with (
                urllib.request.urlopen(url, timeout=60) as response,
                archive.open("wb") as file,
                tqdm(desc=archive.name, total=response.length, unit="B", unit_scale=True) as progress,
            ):
                while chunk := response.read(1 << 20):
                    digest.update(chunk)
                    progress.update(file.write(chunk))
        except (OSError, http.client.HTTPException) as error:
            raise OSError(f"Could not download {url}: {error}. Try again, or unpack it into {root} yourself.") from None
        if digest.hexdigest() != md5:
            raise OSError(f"The download of {url} is incomplete or altered: its checksum is wrong. Try again.")
        extract_archive(str(archive), scratch)
        try:
            Path(scratch, folder).rename(root / folder)
        except OSError:
            if not (root / folder).is_dir():  # else another node that shares the folder finished first
                raise
