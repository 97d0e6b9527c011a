"""A trained run."""

from pathlib import Path

from lightning_tpauc.evaluation import Evaluation
from lightning_tpauc.run._training import Training


class Run:
    """A trained model, with the folder that holds it."""

    def __init__(self, folder: Path, training: Training | None = None) -> None:
        self.folder, self.training = folder, training
        self.evaluations: dict[str, Evaluation] = {}

    @classmethod
    def of(cls, training: Training) -> "Run":
        """Return the run that a training has left."""
        return cls(training.folder, training)
