"""A predictor as a LightningModule, so that a Trainer can share its batches out over the devices."""

import copy

from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_tpauc._types import Options
from lightning_tpauc.data._batches import AnyBatch, split_batch, weight_of
from lightning_tpauc.module._mixin import TPAUCMixin
from lightning_tpauc.serving._predictor import Predictor


class Scorer(LightningModule):
    """Predicts the logits, with a column for each label."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        predictor.check_scoring()
        self.predictor, self.model = predictor, predictor.model

    def predict_step(self, batch: AnyBatch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.predictor.logits(batch)


class EnsembleTester(TPAUCMixin, Scorer):
    """Tests an ensemble in the regions and with the objective of an ``untrained`` module."""

    def __init__(self, predictor: Predictor, untrained: TPAUCMixin) -> None:
        super().__init__(predictor)
        objective = copy.deepcopy(untrained.tpauc_objective)
        regions: Options = untrained.tpauc_state.regions.options() | {"edges": untrained._tpauc_edges}
        self.setup_tpauc(**regions, objective=objective, warmup_share=0)

    def setup(self, stage: str) -> None:
        self.trainer.datamodule.load_state_dict(self.predictor.data)  # type: ignore[attr-defined]

    def test_step(self, batch: AnyBatch, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        logits = self.predictor.logits(batch).reshape(-1, *self.tpauc_state.label_shape)
        return self.tpauc_step(logits, split_batch(batch)[1], sample_weight=weight_of(batch))
