"""A run's members that are fitted whole, and the blend of all its members."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info

from lightning_tpauc._files import is_damaged
from lightning_tpauc._types import State
from lightning_tpauc.callbacks._checkpoints import AtomicCheckpointIO, load_whole
from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.data.inputs._encoded import EncodedInputs
from lightning_tpauc.evaluation._summary import TextTable
from lightning_tpauc.functional._labels import Regions
from lightning_tpauc.losses._band import BandLoss
from lightning_tpauc.losses._per_label import of_one_label
from lightning_tpauc.losses._pointwise import CrossEntropyLoss
from lightning_tpauc.members._kinds import blend_weights, fit_member
from lightning_tpauc.members._problem import FittedMember, FoldedProblem
from lightning_tpauc.members._trees import TREE_KINDS, fit_fold, mean_of_folds
from lightning_tpauc.models._fitted import FITTED_KINDS, NETWORK, TERM
from lightning_tpauc.module._classifier import TPAUCClassifier
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.run._jobs import Job
from lightning_tpauc.run._score_tables import HeldOut
from lightning_tpauc.run._spec import RunSpec
from lightning_tpauc.serving._ensemble import KindShare

MemberPart = tuple[str, int | None]  # a kind, and one of its folds or all of them


def check_members(spec: RunSpec, model: TPAUCMixin, data: LongTailDataModule) -> None:
    """Refuse a model that cannot hold the spec's members, or that asks them for an objective which they lack."""
    if not isinstance(model, TPAUCClassifier):
        raise ValueError(
            f"{type(model).__name__} cannot be blended with other `members`. Give its network as `model.backbone`, or "
            "set `members` to [network]."
        )
    if "ngrams" in spec.members and not getattr(data.source, "text", None):
        raise ValueError(
            "The member `ngrams` reads text. Name its columns, as in --data.source.text '[title, abstract]'."
        )
    objective = type(of_one_label(model.tpauc_objective))
    takes_band = bool({"linear", "additive", "ngrams"} & set(spec.members))
    if NETWORK not in spec.members and objective is not CrossEntropyLoss and not (objective is BandLoss and takes_band):
        raise ValueError(
            "Trees are fitted with `bce`, and linear and additive members with `bce` or `band`. Change "
            "`model.objective`, or add `network` to `members`."
        )


def _masses(weights: np.ndarray | None) -> np.ndarray | None:
    """Only the ratios of weights count, so a penalty means the same with them as without."""
    if weights is None:
        return None
    if not weights.any():
        raise ValueError("Every sample weight is zero. Give the samples that should count a weight above that.")
    weights = weights / weights.max()
    return weights / weights[weights > 0].mean()


def folded_problem(
    data: LongTailDataModule, held_out: HeldOut, regions: Regions, with_band: bool, seed: int
) -> FoldedProblem:
    """Return all samples outside the test split, as a member is fitted on them."""
    plan = data.plan()
    rows = np.sort(plan.pooled_rows())
    features, held_out_in = data.flat_inputs(rows), np.full(len(rows), -1)
    if not (is_finite := np.isfinite(features).all(1)).all():
        sample = plan.catalog.ids[rows][~is_finite].tolist()[0]
        raise ValueError(
            f"The sample {sample!r} holds NaN or an infinite value. Fill it in, or give a table with gaps."
        )
    held_out_in[rows.searchsorted(held_out.rows)] = held_out.folds
    inputs = data.source.input_reader
    if isinstance(inputs, EncodedInputs):
        vocabulary = inputs.vocabulary
    else:
        vocabulary = None
    return FoldedProblem(
        features,
        data.input_kinds or [0] * features.shape[1],
        plan.target(rows).reshape(len(rows), -1).astype(np.float32),
        _masses(plan.weights(rows)),
        held_out_in,
        list(regions.by_name.values()),
        with_band,
        seed,
        terms=0 if vocabulary is None else len(vocabulary.rarities),
    )


def _key(problem: FoldedProblem) -> str:
    """Return a digest of all that decides a member."""
    facts = [problem.kinds, problem.regions, problem.with_band, problem.seed]
    digest = hashlib.sha256(json.dumps(facts, default=vars).encode())
    for array in (problem.features, problem.target, problem.weights, problem.held_out_in):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


class WholeMembers:
    """All members but the network. Trees are a job for each fold, and each result is kept, so that a run resumes."""

    def __init__(self, kinds: list[str], problem: FoldedProblem, folder: Path) -> None:
        self._kinds, self._problem, self._folder = kinds, problem, folder / "members"
        self._key, self._fitted = _key(problem), dict[MemberPart, FittedMember]()
        for kind in kinds:
            for part in [(kind, None), *((kind, fold) for fold in range(problem.folds))]:
                path = self._path(part)
                stored: State = load_whole(path) if path.is_file() and not is_damaged(path) else {"key": None}
                if stored["key"] == self._key:
                    self._fitted[part] = FittedMember(FITTED_KINDS[kind](**stored["state"]), stored["held_out"].numpy())

    @classmethod
    def of(
        cls,
        spec: RunSpec,
        model: TPAUCMixin,
        data: LongTailDataModule,
        held_out: HeldOut,
        regions: Regions,
        folder: Path,
    ) -> "WholeMembers | None":
        """Return those of a spec, if it has any."""
        kinds: list[str] = [kind for kind in spec.members if kind != NETWORK]
        if not kinds:
            return None
        with_band = isinstance(of_one_label(model.tpauc_objective), BandLoss)
        problem = folded_problem(data, held_out, regions, with_band, spec.seed_everything or 0)
        if set(problem.kinds) == {TERM}:
            for kind in sorted(set(kinds) - {"ngrams"}):
                rank_zero_info(f"The member `{kind}` is left out, since it has neither an encoder nor columns to read.")
            kinds = ["ngrams"]
        return cls(kinds, problem, folder)

    def _path(self, part: MemberPart) -> Path:
        return self._folder / f"{'-fold-'.join(str(name) for name in part if name is not None)}.pt"

    def missing(self, *, trees: bool) -> dict[MemberPart, Job]:
        """Return the jobs that are left: those of the trees, or else those of the linear kinds."""
        jobs: dict[MemberPart, Job] = {}
        for kind in self._kinds:
            if (kind in TREE_KINDS) == trees and (kind, None) not in self._fitted:
                parts = [(kind, fold) for fold in (range(self._problem.folds) if trees else [None])]
                jobs |= {part: partial(_fit_part, part, self._problem) for part in parts if part not in self._fitted}
        return jobs

    def keep(self, part: MemberPart, member: FittedMember) -> None:
        """Take a job's result."""
        self._fitted[part] = member
        stored = {
            "key": self._key,
            "state": dict(member.module.state_dict()),
            "held_out": torch.from_numpy(member.held_out),
        }
        AtomicCheckpointIO().save_checkpoint(stored, self._path(part))

    def finished(self) -> dict[str, FittedMember]:
        """Return each kind with the scores of the held-out rows, once no job is left."""
        members, is_held_out = {}, self._problem.held_out_in >= 0
        for kind in self._kinds:
            parts = [(kind, fold) for fold in range(self._problem.folds)]
            if (kind, None) not in self._fitted:
                self.keep((kind, None), mean_of_folds(self._problem, [self._fitted[part] for part in parts]))
            for part in parts:
                self._path(part).unlink(missing_ok=True)
            module, scores = self._fitted[kind, None]
            members[kind] = FittedMember(module, scores[is_held_out])
        return members


def _fit_part(part: MemberPart, problem: FoldedProblem, gpu: int | None) -> FittedMember:
    kind, fold = part
    if fold is None:
        return fit_member(kind, problem)
    return fit_fold(kind, problem, fold)


class Blended(NamedTuple):
    """The held-out ``scores`` of a blend, each kind's share in it, and each label's ``bias``."""

    scores: np.ndarray
    shares: dict[str, KindShare]
    bias: list[float]


def blended(spec: RunSpec, scores: dict[str, np.ndarray], held_out: HeldOut, regions: Regions) -> Blended:
    """Weigh the members for each label, by their held-out scores."""
    kinds = [kind for kind in spec.members if kind in scores]
    by_label = np.stack([scores[kind] for kind in kinds], 2).transpose(1, 0, 2)
    targets = held_out.target.reshape(len(held_out.rows), -1).T
    masses = _masses(held_out.data.plan().weights(held_out.rows))
    fitted = [
        blend_weights(own, np.nan_to_num(target), ~np.isnan(target) * (1.0 if masses is None else masses))
        for own, target in zip(by_label, targets, strict=True)
    ]
    weights, bias = (np.array(side, np.float32) for side in zip(*fitted, strict=True))  # as the ensemble adds them
    shares = {
        str(kind): KindShare(held_out.evaluate(scores[kind], spec.evaluation, regions).tpauc, own.tolist())
        for kind, own in zip(kinds, weights.T, strict=True)
    }
    return Blended((by_label * weights[:, None]).sum(2).T + bias, shares, bias.tolist())


def members_table(blend: dict[str, KindShare]) -> TextTable | None:
    """Return each member's value and weight, if there are several. Of many labels they are the means."""
    if len(blend) < 2:
        return None
    rows = []
    for kind, (tpauc, weights) in blend.items():
        rows.append([kind, f"{tpauc:.4f}", f"{np.mean(weights):.2f}" if any(weights) else "0, dropped"])
    return ["member", "TPAUC", "weight"], rows
