"""Tiny random models in the layout of the Hugging Face hub. Each function returns the model's name."""

import json
from pathlib import Path

import torch

from tests.support.files import TOPICS

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def _saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf/{folder}"


def image_model(kind="dinov2", folder="vision", seed=0):
    import transformers

    torch.manual_seed(seed)
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8)
    elif kind == "vit":
        config = transformers.ViTConfig(image_size=16, patch_size=4, **SMALL)
        processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    else:
        config = transformers.Dinov2Config(image_size=16, patch_size=4, **SMALL)
        processor = transformers.BitImageProcessor(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    return _saved(folder, transformers.AutoModel.from_config(config), processor)


def text_model(folder="language", seed=0):
    import transformers

    torch.manual_seed(seed)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "nudge", *TOPICS]
    tokenizer = transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)})
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), max_position_embeddings=64, **SMALL))
    name = _saved(folder, model, tokenizer)
    Path(folder, "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 24}))
    return name
