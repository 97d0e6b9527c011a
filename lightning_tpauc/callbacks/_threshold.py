"""The threshold to deploy: chosen on validation data, kept with its weights, and tried on the test data."""

from typing import Any

from lightning_tpauc.functional._inputs import Samples
from lightning_tpauc.functional._operating_point import OperatingPoint, find_operating_points, rates_at
from lightning_tpauc.functional._region import Region

THRESHOLD_KEY = "tpauc_operating_point"


def _limits(region: Region) -> dict[str, float]:
    return {"min_tpr": float(region.min_tpr), "max_fpr": float(region.max_fpr)}


class ValidationThreshold:
    """The safest operating point of the latest validation, or of the checkpoint that was loaded."""

    def __init__(self) -> None:
        self._chosen: dict[str, float] | None = None
        self._step = -1

    def choose(self, samples: Samples, region: Region, step: int) -> None:
        """Take the threshold from a validation."""
        point = find_operating_points(samples, region).safest
        self._chosen, self._step = point and point._asdict() | _limits(region), step

    def applied_to(self, samples: Samples, region: Region) -> OperatingPoint | None:
        """Return its rates on other samples, if it was chosen for this region."""
        if self._chosen is None or not _limits(region).items() <= self._chosen.items():
            return None
        return rates_at(samples, self._chosen["threshold"])

    def save(self, checkpoint: dict[str, Any]) -> None:
        """Store it, unless the weights have moved since the validation."""
        checkpoint[THRESHOLD_KEY] = self._chosen if self._step == checkpoint["global_step"] else None

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Take the checkpoint's."""
        self._chosen, self._step = checkpoint.get(THRESHOLD_KEY), checkpoint["global_step"]
