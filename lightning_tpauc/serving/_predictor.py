"""The stored thing: all that a checkpoint needs for scoring."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from lightning_tpauc._types import State, plain
from lightning_tpauc.data._batches import AnyBatch
from lightning_tpauc.data._copies import Seen
from lightning_tpauc.data.inputs._base import Form, Inputs, Reading
from lightning_tpauc.data.inputs._encoded import restored_inputs
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.evaluation._evaluate import Deploy, EvaluationOptions
from lightning_tpauc.evaluation._guarantee import Guarantee
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.migrations._checkpoints import FORMAT, KEY
from lightning_tpauc.serving._decision import Decision, Decisions, deploying
from lightning_tpauc.serving._ensemble import ADD_A_METHOD, ONLY_NETWORK, Ensemble, Restore, scoring_method

_BATCHES_FOR_THREADS = 4
_TABLE_BATCH, _OTHER_BATCH = 1024, 128  # where the run had no batch size


def own_entries(checkpoint: State) -> State:
    """Return the part of a checkpoint that is this package's, to write into."""
    return checkpoint.setdefault(KEY, {"format": FORMAT})


def stored_predictor(checkpoint: State) -> State | None:
    """Return the state of a checkpoint's predictor. One that no fit has written has none."""
    return checkpoint.get(KEY, {}).get("predictor")


def _fitted_to(inputs: Inputs, shape: list[int] | None) -> Inputs:
    """Let a model that knows the shape of its inputs have the last word on them."""
    if not shape:
        return inputs
    if isinstance(inputs, TableInputs) and inputs.forms[""].shape != shape:  # a subclass of the source added features
        return Inputs({"": Form(shape)})
    if type(inputs) is not Inputs or not inputs.forms.get("", Form(shape)).is_float:  # whole numbers stay as they are
        return inputs
    # The classifier takes colour images from 0 to 1, so it can be given files whatever its source was.
    if len(shape) == 3 and shape[0] == 3:
        return ImageInputs.of_shape(shape)
    return Inputs({"": Form(shape)})


def _in_threads(function: Callable[[AnyBatch], Tensor], batches: Iterable[AnyBatch]) -> list[Tensor]:
    """Give each of torch's threads whole batches. The steps of a walk through trees are too short to share."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, batches))
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Predictor:
    """Training builds one, a checkpoint stores it, and all scoring goes through it.

    Attributes:
        inputs: How raw things become tensors.
        model: How those become logits.
        decisions: How each label's logits become flags. A binary problem has one label, without a name.
        left_out: The labels that do not count in a mean.
        evaluation: How the run is evaluated.
        data: The state of the run's ``LongTailDataModule``: how its data was split, and its labels were read.
        seen: Digests of the samples and the groups that shaped the model, if those are known.
        grouped: Whether those samples came in groups.
        weighted: Whether they had weights.
        has_subgroups: Whether ``tpauc_step`` was given their subgroups.
        ignore_index: The label that stands for "not known". It is the module's, and is not stored.
        batch_size: That of the run's evaluations, if it is known. Another may change a score's last digit.
        has_data_hooks: Whether a user's DataModule changed the batches after its loaders gave them.
    """

    inputs: Inputs
    model: Ensemble
    decisions: Decisions
    left_out: Literal["rare"] | tuple[str, ...] = ()
    evaluation: EvaluationOptions = EvaluationOptions()
    data: State = field(default_factory=dict)
    seen: Seen | None = None
    grouped: bool = False
    weighted: bool = False
    has_subgroups: bool = False
    ignore_index: int | None = None
    batch_size: int | None = None
    has_data_hooks: bool = False

    def state(self) -> State:
        """Return all that ``from_state`` needs, in plain types and tensors."""
        return {
            "inputs": self.inputs.state(),
            "model": self.model.state(),
            "decisions": {label: decision.state() for label, decision in self.decisions.items()},
            "left_out": self.left_out,
            "evaluation": plain(asdict(self.evaluation)),
            "data": self.data,
            "seen": self.seen and self.seen.state(),
            "grouped": self.grouped,
            "weighted": self.weighted,
            "has_subgroups": self.has_subgroups,
            "batch_size": plain(self.batch_size),
            "has_data_hooks": self.has_data_hooks,
        }

    @classmethod
    def from_state(cls, state: State, restore: Restore) -> "Predictor":
        """``restore`` builds each LightningModule, so that a checkpoint never decides what is imported."""
        decisions = {label: Decision.from_state(each) for label, each in state["decisions"].items()}
        regions = Regions({label: decision.region for label, decision in decisions.items()})
        model = Ensemble.from_state(state["model"], regions.label_shape, restore)
        return cls(
            inputs=_fitted_to(restored_inputs(state["inputs"]), model.input_shape),
            model=model,
            decisions=decisions,
            left_out="rare" if state["left_out"] == "rare" else tuple(state["left_out"]),
            evaluation=EvaluationOptions(**state["evaluation"]),
            data=state["data"],
            seen=Seen.from_state(state["seen"]),
            grouped=state["grouped"],
            weighted=state["weighted"],
            has_subgroups=state["has_subgroups"],
            batch_size=state["batch_size"],
            has_data_hooks=state["has_data_hooks"],
        )

    def write_into(self, checkpoint: State) -> State:
        """Make a checkpoint hold this predictor, and return it."""
        own_entries(checkpoint)["predictor"] = self.state()
        return checkpoint

    @cached_property
    def regions(self) -> Regions:
        """The run's labels, and where each is evaluated."""
        return Regions({label: decision.region for label, decision in self.decisions.items()}, self.left_out)

    @property
    def guarantees(self) -> dict[str, Guarantee]:
        """Each label's threshold, with the one verdict on it."""
        return {label: decision.guarantee for label, decision in self.decisions.items()}

    def deploying(self, deploy: Deploy | None) -> "Predictor":
        """Return the same model at the thresholds that a user names."""
        return replace(self, decisions=deploying(self.decisions, deploy))

    def check_scoring(self) -> bool:
        """Refuse a module that does not give the logits which chose its thresholds. Say whether it is known to."""
        network, recipe = self.model.network, self.model.recipe
        if network is None:
            return True
        name, method = type(network).__name__, scoring_method(network)
        if method == recipe.checked and recipe.fault is None:
            return True
        if method == ONLY_NETWORK:
            raise ValueError(f"{name} has neither a `predict_step` nor a `forward` to be scored by. {ADD_A_METHOD}")
        if method == recipe.checked:
            if method == "predict_step":
                advice = "Correct it, and fit again."
            else:
                advice = ADD_A_METHOD
            raise ValueError(f"{name} cannot be scored by its `{method}`: {recipe.fault}. {advice}")
        if any(decision.candidates for decision in self.decisions.values()):
            warnings.warn(
                f"No fit has checked that the `{method}` of {name} gives the logits that it hands to `tpauc_step`. "
                "The threshold is right only if it does.",
                stacklevel=1,
            )
        return False

    def warn_of_data_hooks(self) -> None:
        """Say so if training changed its batches in a way that the checkpoint cannot repeat."""
        if self.has_data_hooks:
            warnings.warn(
                "The run's DataModule changed each batch in a transfer hook, which is no part of the model. Give "
                "inputs as they were after that hook in validation, or move the hook into the module.",
                stacklevel=2,
            )

    def read(self, raw: object) -> Reading:
        """Turn raw inputs into batches."""
        self.inputs.move_to(self.model.placement()[0])
        if self.batch_size is not None:
            return self.inputs.read(raw, self.batch_size)
        is_flat = all(len(form.shape) == 1 for form in self.inputs.forms.values())
        return self.inputs.read(raw, _TABLE_BATCH if is_flat else _OTHER_BATCH)

    def logits(self, batch: AnyBatch) -> Tensor:
        """Return those of one batch, with a column for each label."""
        device, dtype = self.model.placement()

        def placed(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype if tensor.is_floating_point() else None)

        return self.model.logits(apply_to_collection(batch, Tensor, placed))

    def scores(self, batches: Iterable[AnyBatch]) -> np.ndarray:
        """Return the logits of batches, in this process, in the shape (samples, labels, any axes of a mask)."""
        needs_graph = not self.check_scoring()  # an unchecked module's would show a sigmoid

        def scored(batch: AnyBatch) -> Tensor:
            with torch.set_grad_enabled(needs_graph):
                return self.logits(batch).detach().cpu().double()

        is_long = isinstance(batches, tuple) and len(batches) >= _BATCHES_FOR_THREADS
        if is_long and self.model.blend and self.model.placement()[0].type == "cpu":
            parts = _in_threads(scored, batches)
        else:
            parts = list(map(scored, batches))
        parts = [part for part in parts if len(part)]
        if len({part.shape[1:] for part in parts}) > 1:
            raise ValueError("The masks differ in size. Pad them, and give their labels the `ignore_index` there.")
        return torch.cat(parts or [torch.zeros(0, len(self.decisions), dtype=torch.float64)]).numpy()

    def scores_of(self, reading: Reading, *, takes_masks: bool = False) -> np.ndarray:
        """Return the logits of a user's inputs."""
        self.warn_of_data_hooks()
        scores = without_nan(self.scores(reading.batches))
        if scores.ndim > 2 and not takes_masks:
            raise ValueError(
                "The module gives a mask for each sample, which `evaluate`, `certify` and `export` take. For its "
                "flags, compare `run.model(images)` with `run.threshold`."
            )
        return scores


def without_nan(scores: np.ndarray) -> np.ndarray:
    """Refuse a score of NaN, which would pass for "not flagged"."""
    rows = np.isnan(scores).nonzero()[0]
    if len(rows):
        raise ValueError(f"Sample {rows[0]} got NaN for its score. Look for NaN or a huge value in its input.")
    return scores
