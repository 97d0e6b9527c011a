"""A comparison as one group of wandb runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lightning_tpauc.callbacks._outputs import never_fatal
from lightning_tpauc.experiments._runs import RunFolder, Trial
from lightning_tpauc.experiments._study import Study
from lightning_tpauc.run._spec import WandbOptions
from lightning_tpauc.run._wandb import start_wandb


def _signed(run: Trial, value: float) -> dict[str, float]:
    """A record of many labels does not keep the mean of their signed values."""
    return {} if run.labelling else {"val_tpauc_signed": value}


class WandbGroup:
    """Logs each full run when it ends, for the first region. Folds and shared warm-ups would only be clutter."""

    def __init__(self, options: WandbOptions, folder: Path, studies: Sequence[Study], runs: RunFolder) -> None:
        self._options = replace(options, group=options.group or folder.name)
        self._folder, self._runs = folder, runs
        self._labels = {
            study.full_run(seed, candidate.name, setting).key: (study.name, candidate.name, f"seed-{seed}")
            for study in (studies if options.project else ())
            for seed in study.seeds
            for candidate in study.candidates
            for setting in range(study.trials)
        }

    def log(self, run: Trial) -> None:
        """Send a finished run's validation curve and its test value."""
        if run.key not in self._labels or not (record := self._runs.record(run)):
            return
        subset, objective, _ = labels = self._labels[run.key]
        if logger := start_wandb(self._options, self._folder, "compare", "-".join(filter(None, labels))):
            config = {"objective": objective, "seed": run.data["seed"], "subset": subset}
            logger.log_hyperparams(run.model | config | record["described"])
            for row in record["history"]:
                value = row["values"][0]
                values = {"epoch": row["epoch"], "val_tpauc": max(value, 0)} | _signed(run, value)
                logger.log_metrics(values, step=row.get("step"))
            with never_fatal("log to wandb"):
                summary = {f"{stage}_tpauc": max(record[stage][0], 0) for stage in ("val", "test")}
                logger.experiment.summary.update(summary | _signed(run, record["val"][0]))
                self._options.offline |= logger.experiment.offline  # so that the reason is given only once
            logger.close(0, advise=False)

    def has_offline_runs(self) -> bool:
        """Say whether runs stayed on this machine."""
        return bool(self._options.project) and any((self._folder / "wandb").glob("offline-run-*"))
