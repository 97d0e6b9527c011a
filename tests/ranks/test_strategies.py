"""Each of Lightning's strategies gives the model of one process, or is refused before it trains."""

import copy
from functools import partial
from pathlib import Path
from unittest.mock import patch

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch.utils.data import DataLoader

from lightning_tpauc import TPAUCClassifier, TPAUCMixin, TwoWayPartialAUC, data_parallel_group
from lightning_tpauc.callbacks import BestCheckpoint, CollapseGuard, ResumableCheckpoint, SafeSyncBatchNorm
from lightning_tpauc.data import Digits, LongTailDataModule, StratifiedSampler
from tests.support.objectives import build
from tests.support.program import finish, start
from tests.support.ranks import on_ranks
from tests.support.reference import scored, value_and_gradient
from tests.support.training import loader, own_module, trainer

pytestmark = pytest.mark.slow

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def digits_model(ranks, backbone="mlp", **options):
    pl.seed_everything(0, verbose=False)
    model = TPAUCClassifier(backbone, **REGION, objective="sota-s", optimizer="sgd", learning_rate=0.05)
    data = LongTailDataModule(Digits(), [3, 8, 9], batch_size=96 // ranks)
    fitting = trainer(devices=ranks, **options)
    fitting.fit(model, data)
    return model, fitting, data


def weights_after(strategy):
    model, fitting, data = digits_model(1 if strategy == "auto" else 2, strategy=strategy)
    tested = fitting.test(model, data, verbose=False) if strategy == "ddp_notebook" else None
    return model.state_dict(), model.eval()(torch.ones(1, 1, 8, 8)).detach(), tested


@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_notebook"])
def test_spawned_processes_hand_back_the_trained_weights(strategy):
    finish(start(strategy, module="tests.ranks.test_strategies"))
    *found, tested = torch.load("found.pt")
    model, fitting, data = digits_model(1)
    torch.testing.assert_close(found, [model.state_dict(), model.eval()(torch.ones(1, 1, 8, 8))], atol=1e-4, rtol=0)
    if tested:
        assert tested[0] == pytest.approx(fitting.test(model, data, verbose=False)[0], abs=1e-4)


class Sharded(TPAUCMixin, pl.LightningModule):
    def __init__(self, averages=True):
        super().__init__()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        self.metric, self.averages = TwoWayPartialAUC(**REGION), averages
        self.setup_tpauc(**REGION, objective="scaled-sigmoid+bce", warmup_epochs=0.5)

    def configure_model(self):
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        if (mesh := self.device_mesh) and mesh["tensor_parallel"].size() > 1:
            parallelize_module(self.net, mesh["tensor_parallel"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        if mesh and mesh["data_parallel"].size() > 1 and self.averages:
            fully_shard(self.net, mesh=mesh["data_parallel"])

    def training_step(self, batch):
        return self.tpauc_step(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.tpauc_step(self.net(batch[0]), batch[1])

    def on_validation_epoch_end(self):
        if not self.trainer.sanity_checking:  # the metric alone, on a share that no Trainer pads
            share = self.trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
            self.metric.update(*(part[share["rank"] :: share["num_replicas"]].to(self.device) for part in scored(57)))
            self.log("alone", self.metric)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def sharded_run(rank, world, accelerator="cpu", data_ranks=1):
    def fit(module, epochs, **options):
        sizes = {"data_parallel_size": data_ranks, "tensor_parallel_size": world // data_ranks}
        strategy = ModelParallelStrategy(**sizes) if world > 1 else "auto"
        callbacks = [CollapseGuard(), BestCheckpoint("saves"), ResumableCheckpoint("saves")]
        settings = {"accelerator": accelerator, "devices": world, "callbacks": callbacks, "enable_checkpointing": True}
        fitting = trainer(strategy=strategy, max_epochs=epochs, **settings)
        data, size = loader(201).dataset, 64 // data_ranks
        fitting.fit(
            module,
            DataLoader(data, size, sampler=StratifiedSampler(data.tensors[1], size, size // 4)),
            loader(97),
            **options,
        )
        return fitting.callback_metrics

    fit(Sharded(), 1)
    module = Sharded()
    results = {name: value.item() for name, value in fit(module, 2, ckpt_path="saves/last.ckpt").items()}
    for name, weight in module.state_dict().items():
        results[name] = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
    if data_ranks > 1:
        with pytest.raises(ValueError, match="Nothing averages the gradient of `net.0.weight`"):
            fit(Sharded(averages=False), 1)
    return results


@pytest.mark.parametrize(("data_ranks", "tensor_ranks"), [(2, 1), (1, 2), (2, 2)])
def test_a_users_sharded_module_trains_resumes_and_measures_as_one_process(data_ranks, tensor_ranks, accelerator):
    if data_ranks > 1 and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("This torch has no FSDP on the CPU.")
    world = data_ranks * tensor_ranks
    accelerator = accelerator if torch.cuda.device_count() >= world else "cpu"
    expected = sharded_run(0, 1)
    for results in on_ranks(partial(sharded_run, accelerator=accelerator, data_ranks=data_ranks), world, accelerator):
        torch.testing.assert_close(results, expected, atol=1e-5, rtol=0)


def without_the_call_stack(rank, world):
    def refuse():
        raise AssertionError("The mixin knows its Trainer.")

    module = Sharded()
    module.on_validation_epoch_end = lambda: None  # where it uses the metric alone
    strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=world) if world > 1 else "auto"
    fitting = trainer(strategy=strategy, devices=world, callbacks=[CollapseGuard()], use_distributed_sampler=False)
    with patch("lightning_tpauc._ranks.calling_trainer", refuse):
        fitting.fit(module, loader(), loader(97))
    return {name: value.item() for name, value in fitting.callback_metrics.items()}


def test_the_mixin_hands_its_group_down():
    expected = without_the_call_stack(0, 1)
    assert on_ranks(without_the_call_stack, 2) == [pytest.approx(expected, abs=1e-5)] * 2


def in_a_group_of_its_own(rank, world):
    groups = [torch.distributed.new_group([member]) for member in range(world)]
    with data_parallel_group(groups[rank]):
        return alone(rank)


def alone(seed):
    (preds, target), metric = scored(57, seed=seed), TwoWayPartialAUC(**REGION)
    metric.update(preds, target)
    loss = value_and_gradient(lambda z: build("tpauc")(z, target), preds)
    return metric.compute(), loss, list(StratifiedSampler(target, 8))


def test_a_loop_without_a_trainer_names_its_group():
    torch.testing.assert_close(on_ranks(in_a_group_of_its_own, 2), [alone(0), alone(1)])


@pytest.mark.parametrize("kind", [ModelParallelStrategy, FSDPStrategy, DeepSpeedStrategy])
def test_the_classifier_refuses_sharding(kind):
    model, fitting = TPAUCClassifier(**REGION), trainer()
    fitting._accelerator_connector.strategy = kind.__new__(kind)  # two of them cannot be built without a GPU
    model.trainer = fitting
    with pytest.raises(ValueError, match=f"cannot use {kind.__name__}"):
        model.setup("fit")


def test_processes_without_torch_distributed_are_refused():
    fitting = trainer()
    fitting.strategy.world_size = 2
    with pytest.raises(ValueError, match="does not use torch.distributed"):
        fitting.fit(own_module()(), loader())


def synchronised_run(rank, world, accelerator):
    import timm

    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), timm.layers.BatchNormAct2d(4), torch.nn.Flatten())
    network.append(torch.nn.Linear(144, 1))
    options = {"strategy": "ddp", "sync_batchnorm": True, "plugins": [SafeSyncBatchNorm()]} if accelerator else {}
    model = digits_model(world, copy.deepcopy(network), accelerator=accelerator or "cpu", **options)[0]
    return model.eval()(torch.ones(1, 1, 8, 8)).detach()


def test_synchronised_batch_norm_trains_the_network_of_one_process(accelerator):
    if accelerator != "cuda":
        pytest.skip("torch synchronises batch norm only on GPUs")
    world = min(torch.cuda.device_count(), 2)
    found = on_ranks(partial(synchronised_run, accelerator="cuda"), world, "cuda")
    torch.testing.assert_close(found[0], synchronised_run(0, 1, None), atol=1e-3, rtol=0)


if __name__ == "__main__":
    import sys

    torch.save(weights_after(sys.argv[1]), Path("found.pt"))
