"""Tiny random models in the layout of the Hugging Face hub. Each function returns the model's name."""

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
    elif kind == "convnext":
        config = transformers.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1])
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8)
    elif kind in ("vit", "mae", "siglip"):
        configs = {"vit": transformers.ViTConfig, "mae": transformers.ViTMAEConfig}
        config = configs.get(kind, transformers.SiglipVisionConfig)(image_size=16, patch_size=4, **SMALL)
        processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    elif kind == "clip":
        config = transformers.CLIPVisionConfig(image_size=16, patch_size=4, **SMALL)
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    elif kind in ("mobilevit", "efficientnet"):  # of which only the way to prepare images matters
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        processors = {"mobilevit": transformers.MobileViTImageProcessor}
        processor = processors.get(kind, transformers.EfficientNetImageProcessor)()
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
    return _saved(folder, model, tokenizer)


def sentence_model(kind, folder="sentences"):
    """One that sentence-transformers has saved, with another pooling, a dense layer or a prompt."""
    from sentence_transformers import SentenceTransformer, models

    words = models.Transformer(text_model().removeprefix("hf/"), max_seq_length=12)
    modules = [words, models.Pooling(16, kind if kind in ("cls", "max", "lasttoken") else "mean")]
    if kind == "dense":
        modules.append(models.Dense(16, 6))
    prompt = {"prompts": {"query": "sleep diet "}, "default_prompt_name": "query"} if kind == "prompt" else {}
    SentenceTransformer(modules=modules, device="cpu", **prompt).save(folder, create_model_card=False)
    return f"hf/{folder}"
