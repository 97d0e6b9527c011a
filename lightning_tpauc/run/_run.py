"""A trained run, which scores new data on any machine."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image
from torch import Tensor

from lightning_tpauc.data import ImageTable, Table, as_image, image_files, is_image_file
from lightning_tpauc.evaluation import Evaluation, Guarantee, evaluate
from lightning_tpauc.module import Deploy, TPAUCClassifier, guarantee_of
from lightning_tpauc.run._build import arguments_of
from lightning_tpauc.run._command import read_checkpoint
from lightning_tpauc.run._folder import checkpoint_in, run_of
from lightning_tpauc.run._training import Training

_BATCH = 1024  # as `predict` has it where the config names none


class Run:
    """A trained model with its preprocessing and its threshold. ``train`` returns one, and ``Run.load`` opens one.

    Attributes:
        folder: The run's folder, or None for a checkpoint that has been taken out of it.
        evaluations: What ``train`` has just measured: "test" after ``then_test``, and "oof" after ``folds``.

    Examples:
        >>> from lightning_tpauc import train
        >>> folder = train("digits", {"trainer.max_epochs": 1, "trainer.enable_progress_bar": False}).folder
        >>> list(Run.load(folder).predict(torch.rand(2, 1, 8, 8)))
        ['id', 'score', 'flagged']
    """

    def __init__(self, folder: Path | None, checkpoint: Path | None = None, training: Training | None = None) -> None:
        self.folder, self._checkpoint, self.training = folder, checkpoint, training
        self.evaluations: dict[str, Evaluation] = {}

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: str | torch.device = "cpu", deploy: Deploy | None = None
    ) -> "Run":
        """Open a run's folder, which means its best checkpoint, or one checkpoint. The training data is not needed.

        Args:
            path: The folder or the checkpoint.
            device: Where the model is to run.
            deploy: The threshold to use: "safest", "certified" or a number. By default the one that `fit` was told.
        """
        checkpoint = checkpoint_in(Path(path).expanduser().absolute())
        run = cls(run_of(checkpoint), checkpoint)
        run.model.to(device)
        run.guarantee = guarantee_of(run._stored, deploy)
        return run

    @property
    def checkpoint(self) -> Path:
        """The checkpoint that is used."""
        return self._checkpoint or checkpoint_in(self.folder or Path())

    @cached_property
    def _stored(self) -> dict[str, Any]:
        return {key: value for key, value in read_checkpoint(self.checkpoint).items() if key != "optimizer_states"}

    @cached_property
    def _config(self) -> dict[str, Any]:
        return yaml.safe_load((self.folder / "config.yaml").read_bytes()) if self.folder else {}

    @property
    def _source_options(self) -> dict[str, Any]:
        return self._config.get("data", {}).get("source", {}).get("init_args", {})

    @cached_property
    def model(self) -> TPAUCClassifier:
        """The classifier, in eval mode."""
        stored = self._stored.get("hyper_parameters", {})
        if "backbone" not in stored and isinstance(self._config.get("model", {}).get("backbone"), dict):
            stored = stored | {"backbone": arguments_of(TPAUCClassifier, self._config["model"])["backbone"]}
        return TPAUCClassifier.from_stored(self._stored, stored.get("backbone")).eval()

    @property
    def threshold(self) -> float | None:
        """The score from which a sample is flagged, or None if the held-out data gave no such threshold."""
        return self.guarantee.threshold

    @cached_property
    def guarantee(self) -> Guarantee:
        """Whether that threshold is certified, on which samples, and whether those also chose the model."""
        return guarantee_of(self._stored)

    @cached_property
    def _table(self) -> Table | None:
        """The source that reads new data as the training table was read, if the model is for a table."""
        state = self._stored.get("LongTailDataModule", {}).get("source", {})
        if "rules" not in state:
            return None
        options: dict[str, Any] = {name: self._source_options.get(name) for name in ("id", "header", "decimal")}
        table = Table("", label=0, **options)
        table.load_state_dict(state)
        return table

    def _batches(self, inputs: Any) -> tuple[Any, Iterable[Tensor]]:
        """Return the ids and the batches of whatever ``predict`` is given."""
        size = self._config.get("data", {}).get("batch_size") or _BATCH
        if isinstance(inputs, Tensor) or (isinstance(inputs, np.ndarray) and inputs.dtype.kind in "biuf"):
            tensor = torch.as_tensor(inputs.copy() if isinstance(inputs, np.ndarray) else inputs)
            shape = self.model.hparams["input_shape"]
            tensor = tensor[None] if list(tensor.shape) == shape else tensor
            if tensor.ndim == 4 and len(shape or []) == 3 and tensor.shape[1] != shape[0]:
                raise ValueError(
                    f"Images must have their channels first, as (N, {shape[0]}, H, W), got {tensor.shape}."
                )
            tensor = tensor / 255 if tensor.dtype == torch.uint8 and tensor.ndim == 4 else tensor
            return np.arange(len(tensor)), tensor.split(size)
        if self._table is not None:
            if not isinstance(inputs, pd.DataFrame | str | os.PathLike):
                raise TypeError(
                    f"This model scores a table. Give a DataFrame or a file, not a {type(inputs).__name__}."
                )
            ids, features = self._table.read_new(inputs)
            return ids, features.split(size)
        ids, images = self._images(inputs)
        return ids, self._image_batches(images, min(size, 128) if not self._config else size)

    def _images(self, inputs: Any) -> tuple[Any, list[Any]]:
        if len(shape := self.model.hparams["input_shape"] or []) != 3 or shape[0] != 3:
            raise TypeError("This model was trained on neither a table nor colour images. Give it a tensor.")
        is_path = isinstance(inputs, str | os.PathLike)
        if is_path and (root := Path(inputs).expanduser()).is_dir():
            if not (names := sorted(image_files(root))):
                raise ValueError(f"There are no images under {root}.")
            return names, [root / name for name in names]
        if isinstance(inputs, pd.DataFrame) or (is_path and not is_image_file(inputs)):
            if "image" not in (options := self._source_options):
                raise ValueError("This model scores images. Give a folder, image files, PIL images or a tensor.")
            table = ImageTable(
                inputs, options["image"], 0, **{key: options.get(key) for key in ("root", "header", "encoding")}
            )
            listed, root, typed = table.paths()
            return typed, [root / name for name in listed]
        images = [inputs] if is_path or isinstance(inputs, Image.Image) else list(inputs)
        ids = [os.fspath(each) if isinstance(each, str | os.PathLike) else place for place, each in enumerate(images)]
        return ids, images

    def _image_batches(self, images: list[Any], size: int) -> Iterator[Tensor]:
        side = self.model.hparams["input_shape"][-1]
        for start in range(0, len(images), size):
            yield torch.stack([as_image(image, side) for image in images[start : start + size]])

    def predict(self, inputs: Any) -> pd.DataFrame:
        """Score new samples, and return their ``id``, ``score`` (a logit) and ``flagged``, in their order.

        ``flagged`` is missing throughout if the run has no threshold. A pandas index is kept.

        Args:
            inputs: For a table model, a DataFrame or a file. For an image model, a folder, or one or a list of files
                or PIL images. For any model, a tensor or an array of what its network takes.
        """
        ids, batches = self._batches(inputs)
        with torch.inference_mode():
            parts = [self.model(batch.to(self.model.dtype).to(self.model.device)).cpu() for batch in batches]
        scores = torch.cat([torch.zeros(0), *parts]).double().numpy()
        if np.isnan(scores).any():
            raise ValueError(f"Sample {np.isnan(scores).argmax()} got NaN for its score. Look for NaN in its input.")
        flagged = pd.array([None] * len(scores), "boolean") if self.threshold is None else scores >= self.threshold
        index = inputs.index if isinstance(inputs, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"id": ids, "score": scores, "flagged": flagged}, index=index)

    def evaluate(self, inputs: Any, target: Any, **options: Any) -> Evaluation:
        """Score labelled samples, and evaluate them in the run's region and at its threshold.

        Args:
            inputs: As for ``predict``.
            target: 1 or True for each positive, and 0 or False for each negative.
            options: Those of ``evaluate``, such as ``groups``.
        """
        region = self.model.tpauc_state.region
        own: dict[str, Any] = {"min_tpr": region.min_tpr, "max_fpr": region.max_fpr}
        found = evaluate(self.predict(inputs).score, target, **own | options)
        return found if "threshold" in options else found.deploying(self.guarantee)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the model as .onnx or as a ``torch.export`` program (.pt2), and return the JSON file beside it.

        The file is checked against this run before it is written. docs/python.md says what its inputs are.
        """
        from lightning_tpauc.run._export import export

        table = self._table
        return export(self.model, table.rules if table else None, self.guarantee, Path(path).expanduser(), self.predict)

    def __repr__(self) -> str:
        return f"Run({str(self.folder or self._checkpoint)!r})"
