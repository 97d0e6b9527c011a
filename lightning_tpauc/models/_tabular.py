"""A network for tables: TabM (Gorishniy, Kotelnikov and Babenko, 2025) on embeddings of numbers and categories."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tpauc._importing import needs_extra
from lightning_tpauc.models._fitted import TERM

_HEADS, _BINS, _EXTREME_SHARE = 4, 48, 0.002
_WIDEST_EMBEDDING, _ALL_EMBEDDINGS = 8, 512  # the second bounds the time that a wide table takes
FEW_ROWS = 8  # for which it does not pay to prepare the weights first


class _ByteDropout(nn.Module):
    """Dropout that draws one byte for each unit. On the CPU, torch's own would take two fifths of a step."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._dropped = min(round(256 * share), 255)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or not self._dropped:
            return inputs
        if inputs.device.type != "cpu":  # up to torch 2.11, MPS does not fill the bytes evenly
            return nn.functional.dropout(inputs, self._dropped / 256)
        words = torch.randint(-(2**63), 2**63 - 1, (inputs.numel() // 8 + 1,), device=inputs.device)
        kept = words.view(torch.uint8)[: inputs.numel()].view_as(inputs).ge_(self._dropped)
        return inputs * kept.to(inputs.dtype).mul_(256 / (256 - self._dropped))


class TabularNetwork(nn.Module):
    """Several MLPs that share most of their weights. In training each gives its own logit, and otherwise their mean.

    Args:
        kinds: For each input, 0 for a number that is about standard normal, 1 for a flag, or else its count of codes.
        hidden_sizes: The layers, which are equally wide.
        dropout: The dropout after each.
        outputs: The labels.
    """

    order: Tensor
    first_codes: Tensor
    edges: Tensor

    def __init__(self, kinds: Sequence[int], hidden_sizes: Sequence[int], dropout: float, outputs: int = 1) -> None:
        with needs_extra("tables", "The network `tabular`"):
            import tabm
            from rtdl_num_embeddings import PiecewiseLinearEmbeddings

        super().__init__()
        if len(set(hidden_sizes)) != 1:
            raise ValueError(
                f"The tabular network needs `hidden_sizes` of one width, such as [128, 128]; got {hidden_sizes}."
            )
        width = min(_WIDEST_EMBEDDING, _ALL_EMBEDDINGS // max(1, list(kinds).count(0)))
        # An encoder's features, and very many numbers, go in as they are, as flags do.
        roles = [2 if kind > 1 else 0 if kind == 0 and width > 1 else 1 for kind in kinds if kind != TERM]
        self.sizes, codes = [roles.count(role) for role in range(3)], [kind for kind in kinds if kind > 1]
        self.register_buffer("order", torch.tensor(roles).argsort(stable=True))
        self.register_buffer("first_codes", torch.tensor([0, *accumulate(codes)][:-1], dtype=torch.int64))
        edges = torch.special.ndtri(torch.linspace(_EXTREME_SHARE, 1 - _EXTREME_SHARE, _BINS + 1))
        self.register_buffer("edges", edges, persistent=False)
        options = {"activation": False, "version": "B"}
        self.numbers = PiecewiseLinearEmbeddings([edges] * self.sizes[0], width, **options) if self.sizes[0] else None
        self.categories = nn.Embedding(sum(codes), _WIDEST_EMBEDDING) if codes else None
        if self.categories is not None:
            nn.init.normal_(self.categories.weight, std=0.1)
            self.categories.weight.data[self.first_codes] = 0  # a new category adds nothing, unless rare ones train it
        chunks = [width] * self.sizes[0] + [1] * self.sizes[1] + [_WIDEST_EMBEDDING] * self.sizes[2]
        self.body = tabm.make_tabm_backbone(
            d_in=sum(chunks),
            n_blocks=len(hidden_sizes),
            d_block=hidden_sizes[0],
            dropout=dropout,
            k=_HEADS,
            arch_type="tabm-mini",
            start_scaling_init="normal",
            start_scaling_init_chunks=chunks,
        )
        for name, layer in list(self.body.named_modules()):
            if isinstance(layer, nn.Dropout):
                self.body.set_submodule(name, _ByteDropout(dropout))
        self.heads = tabm.LinearEnsemble(hidden_sizes[0], outputs, k=_HEADS)

    def _scores_few(self, rows: Tensor) -> bool:
        return not self.training and not torch.compiler.is_compiling() and len(rows) <= FEW_ROWS

    def pieces(self) -> tuple[Tensor, Tensor]:
        """Return the embedding at the start of each piece of each number, and its rise over that piece."""
        embeddings: Any = self.numbers
        straight = embeddings.linear0
        rises = embeddings.linear.weight + self.edges.diff()[:, None] * straight.weight[:, None]
        starts = rises.cumsum(1) - rises + (straight.bias + self.edges[0] * straight.weight)[:, None]
        return starts.flatten(0, 1), rises.flatten(0, 1)

    def looked_up(self, numbers: Tensor, starts: Tensor, rises: Tensor) -> Tensor:
        """Return a row for each of the numbers. Looking its piece up is six times as quick as the library's product."""
        # The edges are even in the normal distribution's share, which needs no search.
        share_below = (1 + (numbers * 0.5**0.5).erf()) / 2
        pieces = ((share_below - _EXTREME_SHARE) * (_BINS / (1 - 2 * _EXTREME_SHARE))).long().clamp(0, _BINS - 1)
        low, width = (part.index_select(0, pieces.flatten()) for part in (self.edges, self.edges.diff()))
        rows = (pieces + _BINS * torch.arange(self.sizes[0], device=numbers.device)).flatten()
        return starts.index_select(0, rows) + ((numbers.flatten() - low) / width)[:, None] * rises.index_select(0, rows)

    def _embedded_numbers(self, numbers: Tensor) -> Tensor:
        """Return what ``self.numbers`` would."""
        if self._scores_few(numbers):
            return self.numbers(numbers).flatten(1)  # type: ignore[misc]
        embedded = self.looked_up(numbers, *self.pieces())
        return embedded.view(-1, self.sizes[0] * embedded.shape[1])

    def first_weights(self) -> Tensor:
        """Return those of the first layer with each head's scaling in them, and not in the rows."""
        body: Any = self.body
        return (body.affine.weight[:, None] * body.blocks[0][0].weight).flatten(0, 1)

    def _hidden(self, features: Tensor) -> Tensor:
        """Return what ``self.body`` would."""
        body: Any = self.body
        if self._scores_few(features):
            return body(features[:, None].expand(-1, _HEADS, -1))
        (first, activation, dropout), *later = body.blocks
        hidden = nn.functional.linear(features, self.first_weights(), first.bias.repeat(_HEADS))
        hidden = dropout(activation(hidden.view(-1, _HEADS, first.out_features)))
        for block in later:
            hidden = block(hidden)
        return hidden

    def forward(self, inputs: Tensor) -> Tensor:
        if self.categories is not None and inputs.element_size() < 4:
            raise ValueError("Half precision would round the categories' codes. Use `bf16-mixed` or `16-mixed`.")
        numbers, flags, codes = inputs.flatten(1).index_select(1, self.order).split(self.sizes, 1)
        if self.numbers is None:
            parts = [flags]
        else:
            parts = [self._embedded_numbers(numbers), flags]
        if self.categories is not None:
            parts.append(self.categories(codes.long() + self.first_codes).flatten(1))
        logits = self.heads(self._hidden(torch.cat(parts, 1)))
        if self.training:
            return logits.squeeze(2)
        return logits.mean(1)


class TabularFolds:
    """The trained networks of all folds as one batched call. For a few rows, the number of calls decides the time."""

    @torch.no_grad()
    def __init__(self, networks: Sequence[Any]) -> None:
        self._first = first = networks[0]
        self._pieces = self._codes = None
        if first.numbers is not None:
            self._pieces = [torch.cat(tables, 1) for tables in zip(*(each.pieces() for each in networks), strict=True)]
        if first.categories is not None:
            self._codes = torch.cat([each.categories.weight for each in networks], 1)
        layers = [[(each.first_weights().T, each.body.blocks[0][0].bias.repeat(_HEADS))] for each in networks]
        for own, each in zip(layers, networks, strict=True):
            own += [(block[0].weight.T, block[0].bias) for block in list(each.body.blocks)[1:]]
            own.append((each.heads.weight.flatten(0, 1) / _HEADS, each.heads.bias.mean(0)))
        self._layers = [list(map(torch.stack, zip(*layer, strict=True))) for layer in zip(*layers, strict=True)]

    def __call__(self, inputs: Tensor) -> Tensor:
        """Return logits of the shape (folds, rows, labels)."""
        first, rows, folds = self._first, len(inputs), len(self._layers[0][0])
        numbers, flags, codes = inputs.index_select(1, first.order).split(first.sizes, 1)

        def by_fold(embedded: Tensor, columns: int) -> Tensor:
            return embedded.view(rows, columns, folds, -1).permute(2, 0, 1, 3).flatten(2)

        parts = [flags.expand(folds, -1, -1)]
        if self._pieces is not None:
            parts.insert(0, by_fold(first.looked_up(numbers, *self._pieces), first.sizes[0]))
        if self._codes is not None:
            parts.append(by_fold(self._codes[codes.long() + first.first_codes], first.sizes[2]))
        hidden = torch.cat(parts, 2)
        for place, (weights, bias) in enumerate(self._layers):
            hidden = (hidden.relu() if place else hidden).view(folds, -1, weights.shape[1])
            hidden = torch.baddbmm(bias[:, None], hidden, weights)
        return hidden
