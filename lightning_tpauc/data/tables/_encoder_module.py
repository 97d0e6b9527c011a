"""A table's rules as a module, for a model that is served without this package."""

import torch
from torch import Tensor, nn

from lightning_tpauc.data.tables._encoder import ColumnRule


class EncoderModule(nn.Module):
    """Gives ``encode``'s features from float64 numbers, NaN where missing, and each category's place or -1.

    It takes the numbers and then the categories, and only those of the two that the table has.
    """

    def __init__(self, rules: list[ColumnRule]) -> None:
        super().__init__()
        self.rules = rules
        numeric, categorical = ([rule for rule in rules if ("categories" in rule) == kind] for kind in (False, True))
        self.columns = {"numbers": [rule["name"] for rule in numeric], "categories": [r["name"] for r in categorical]}
        for name in ("filler", "centre", "spread"):
            self.register_buffer(name, torch.tensor([rule[name] for rule in numeric], dtype=torch.float64))
        pairs = [(column, code) for column, rule in enumerate(categorical) for code in range(len(rule["categories"]))]
        for name, values in zip(
            ("owner", "code"), torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T, strict=True
        ):
            self.register_buffer(name, values.clone())
        # `forward` makes the scaled numbers, then all their flags and then the categories, and this puts them in order.
        order: list[int] = []
        numbers, codes = iter(range(len(numeric))), iter(range(2 * len(numeric), 2 * len(numeric) + len(pairs)))
        for rule in rules:
            if "categories" in rule:
                order += [next(codes) for _ in rule["categories"]]
            else:
                place = next(numbers)
                order += [place, place + len(numeric)] if rule["flag_missing"] else [place]
        self.register_buffer("order", torch.tensor(order))

    def forward(self, *inputs: Tensor) -> Tensor:
        parts, stored = [], dict(self.named_buffers())
        if self.columns["numbers"]:
            missing = inputs[0].isnan()
            scaled = (torch.where(missing, stored["filler"], inputs[0]) - stored["centre"]) / stored["spread"]
            parts += [torch.where(stored["spread"] > 0, scaled, 0.0).float(), missing.float()]
        if self.columns["categories"]:
            parts.append((inputs[-1].index_select(1, stored["owner"]) == stored["code"]).float())
        return torch.cat(parts, 1).index_select(1, stored["order"])
