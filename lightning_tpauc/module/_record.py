"""What a checkpoint keeps beside its weights and its threshold, so that it can score without its run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from lightning_tpauc.data import Inputs
from lightning_tpauc.evaluation import EvaluationOptions
from lightning_tpauc.functional import Regions, typed_decimal

CHECKPOINT_KEY = "lightning_tpauc"
CHECKPOINT_FORMAT = 2


def own_entries(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a checkpoint that is this package's, to write into."""
    return checkpoint.setdefault(CHECKPOINT_KEY, {"format": CHECKPOINT_FORMAT})


def check_format(checkpoint: dict[str, Any]) -> None:
    """Refuse a checkpoint of a later version."""
    version = checkpoint.get(CHECKPOINT_KEY, {}).get("format", 0)
    if version > CHECKPOINT_FORMAT:
        raise ValueError(
            f"The checkpoint has format {version}, and this version reads up to {CHECKPOINT_FORMAT}. "
            "Upgrade lightning-tpauc."
        )


def plain(value: Any) -> Any:
    """Turn NumPy's and torch's numbers into Python's, without which a checkpoint could not be loaded safely."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


@dataclass(frozen=True)
class PredictorRecord:
    """It is stored in plain types, under ``lightning_tpauc.predictor``.

    Attributes:
        inputs: The state of the run's ``Inputs``.
        regions: Its labels, and where each is evaluated. None means the model's own.
        evaluation: How it is evaluated.
        grouped: Whether its samples came in groups.
        batch_size: That of its evaluations, if it is known. Another may change a score's last digit.
        model_options: What ``train`` gave to the constructor of a user's own module.
        model_attributes: The arguments that the module kept as attributes, against which a new one is checked.
        has_data_hooks: Whether a user's DataModule changed the batches after its loaders gave them.
    """

    inputs: dict[str, Any]
    regions: Regions | None = None
    evaluation: EvaluationOptions = EvaluationOptions()
    grouped: bool = False
    batch_size: int | None = None
    model_options: Mapping[str, Any] = field(default_factory=dict)
    model_attributes: dict[str, Any] = field(default_factory=dict)
    has_data_hooks: bool = False

    @classmethod
    def of_data(cls, data: Any, inputs: Inputs, regions: Regions, evaluation: EvaluationOptions) -> "PredictorRecord":
        """Return that of a run on a ``LongTailDataModule``. The ``inputs`` serve if its source knows none."""
        inputs = data.source.input_reader if data.source.input_reader.forms else inputs
        return cls(inputs.state(), regions, evaluation, data.plan().catalog.groups is not None, data.batch_size)

    def write_into(self, checkpoint: dict[str, Any]) -> None:
        """Make a checkpoint hold this record."""
        entries = vars(self) | {"evaluation": plain(asdict(self.evaluation))}
        regions = entries.pop("regions")
        entries["region"] = regions and {name: _as_typed(value) for name, value in regions.options().items()}
        entries |= {"batch_size": plain(self.batch_size), "model_options": dict(self.model_options)}
        checkpoint[CHECKPOINT_KEY] = own_entries(checkpoint) | {"format": CHECKPOINT_FORMAT, "predictor": entries}

    @classmethod
    def read_from(cls, checkpoint: dict[str, Any]) -> "PredictorRecord | None":
        """Return a checkpoint's record. One of format 1 has none."""
        check_format(checkpoint)
        entries = checkpoint.get(CHECKPOINT_KEY, {}).get("predictor")
        if entries is None:
            return None
        entries = entries | {"evaluation": EvaluationOptions(**entries["evaluation"])}
        region = entries.pop("region")
        return cls(**entries, regions=region and Regions.of(**region))

    @property
    def labels(self) -> list[str] | None:
        """The labels' names, or None for a binary problem."""
        return None if self.regions is None else self.regions.names


def _as_typed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    return value if isinstance(value, str) else float(typed_decimal(value))
