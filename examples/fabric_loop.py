"""A loop of your own, here with Fabric: the objective by name, a warm-up that counts steps, and resuming.

python examples/fabric_loop.py [--devices 2]
"""

import argparse
from pathlib import Path

import lightning as L
import torch
from sklearn.datasets import make_classification
from torch.utils.data import DataLoader, TensorDataset

from lightning_tpauc import TwoWayPartialAUC
from lightning_tpauc.data import EvaluationSampler, StratifiedSampler
from lightning_tpauc.losses import make_objective

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--checkpoint", type=Path, help="where to save after each epoch, and to resume from")
    args = parser.parse_args()
    fabric = L.Fabric(devices=args.devices)
    fabric.launch()
    fabric.seed_everything(0)

    arrays = make_classification(4000, weights=[0.95], flip_y=0, random_state=0)
    x, y = (torch.tensor(array).float() for array in arrays)
    train, val = TensorDataset(x[:2800], y[:2800]), TensorDataset(x[2800:], y[2800:])
    sampler = StratifiedSampler(y[:2800], 128)
    # The samplers give each process its share by themselves, so the loaders need no `fabric.setup_dataloaders`.
    train_loader, val_loader = (
        DataLoader(train, 128, sampler=sampler),
        DataLoader(val, 128, sampler=EvaluationSampler(val)),
    )
    network = torch.nn.Linear(20, 1)
    model, optimizer = fabric.setup(network, torch.optim.Adam(network.parameters(), lr=0.02))
    objective = make_objective("band", **REGION, warmup_steps=len(train_loader)).to(fabric.device)
    metric = TwoWayPartialAUC(**REGION).to(fabric.device)

    # The objective is saved too, or a resumed run would warm up again.
    state = {"model": model, "optimizer": optimizer, "objective": objective, "epoch": 0}
    if args.checkpoint and args.checkpoint.exists():
        fabric.load(args.checkpoint, state)
    while state["epoch"] < args.epochs:
        model.train()
        sampler.set_epoch(state["epoch"])
        for inputs, target in map(fabric.to_device, train_loader):
            optimizer.zero_grad()
            fabric.backward(objective(model(inputs), target))
            optimizer.step()
        state["epoch"] += 1
        if args.checkpoint:
            fabric.save(args.checkpoint, state)

    model.eval()
    with torch.no_grad():
        for inputs, target in map(fabric.to_device, val_loader):
            metric.update(model(inputs), target)
    fabric.print(f"val_tpauc: {metric.compute():.3f}")


if __name__ == "__main__":
    main()
