"""A text model of the Hugging Face hub, as a sentence encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_tpauc.models._hub import HUB, architecture_of, hub_json, transformers_for

_MOST_TOKENS = 512
_CHARACTERS_OF_A_TOKEN = 30  # at most, so that a very long text is cut before it is tokenised


def hub_tokenizer(name: str) -> Any:
    """Return a model's tokenizer."""
    with transformers_for(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    return tokenizer


def text_model_config(name: str) -> dict[str, Any]:
    """Return a model's "architecture", and its "tokens" and "pooling" as sentence-transformers has recorded them."""
    architecture = architecture_of(name)
    if "vocab_size" not in architecture:
        raise ValueError(f"{HUB}/{name} is not a model of text. Take one such as {HUB}/intfloat/e5-small-v2.")
    longest = min(_MOST_TOKENS, architecture.get("max_position_embeddings", _MOST_TOKENS))
    tokens = hub_json(name, "sentence_bert_config.json").get("max_seq_length") or longest
    takes_first = hub_json(name, "1_Pooling/config.json").get("pooling_mode_cls_token", False)
    return {"architecture": architecture, "tokens": tokens, "pooling": "first" if takes_first else "mean"}


class SentenceEncoder(nn.Module):
    """Gives each text a vector of length 1. It reads a text's first ``tokens``."""

    def __init__(self, body: Any, tokenizer: Any, tokens: int, pooling: str) -> None:
        super().__init__()
        self.body = body.get_encoder() if getattr(body.config, "is_encoder_decoder", False) else body
        self._tokenizer, self._tokens, self._pooling = tokenizer, tokens, pooling

    def forward(self, texts: Sequence[str]) -> Tensor:
        starts = [text[: self._tokens * _CHARACTERS_OF_A_TOKEN] or " " for text in texts]
        tokens = self._tokenizer(starts, padding=True, truncation=True, max_length=self._tokens, return_tensors="pt")
        ids, mask = (tokens[name].to(self.body.device) for name in ("input_ids", "attention_mask"))
        hidden = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = hidden[:, 0] if self._pooling == "first" else torch.einsum("ntw,nt->nw", hidden, mask.to(hidden.dtype))
        return nn.functional.normalize(pooled)
