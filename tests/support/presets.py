"""Every preset, with small data and a tiny model."""

from pathlib import Path

from tests.support import hub
from tests.support.files import abstracts, patients, write_class_folders
from tests.support.program import ROOT, VISITS, words

_WITHOUT_DATA = ("ddp", "ddp-fp16", "long", "wandb")
PRESETS = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml") if path.stem not in _WITHOUT_DATA)
PRESETS = [name for name in PRESETS if not name.endswith(("-2", "-3"))]  # which differ only in their positive classes


def tiny(preset, family="convnext"):
    """Write the data, and return the words of a short `fit`."""
    options = {"trainer.max_epochs": 2, "trainer.enable_progress_bar": False}
    if preset in ("table", "tabular", "blend", "additive"):
        patients().to_csv("t.csv", index=False)
        options |= VISITS | {"data.source.path": "t.csv", "folds": 2, "model.hidden_sizes": [8]}
    elif preset == "text":
        abstracts().to_csv("t.csv", index=False)
        options |= {"data.source.path": "t.csv", "data.source.label": "y", "data.source.text": ["title", "abstract"]}
        options |= {"data.positive_classes": [1], "data.encoder": hub.text_model(), "folds": 2}
        options |= {"members": ["network", "ngrams", "linear"], "model.backbone": "tabular", "model.hidden_sizes": [8]}
    elif preset != "digits":
        write_class_folders(Path("scans"), {"a": 30, "b": 30, "c": 30})
        options |= {"data.source": "lightning_tpauc.data.ImageFolder", "data.source.root": "scans"}
        options |= {"data.positive_classes": ["c"], "data.batch_size": 16, "data.num_workers": 0}
        if preset == "probe":
            options |= {"data.encoder": hub.image_model(family), "folds": 2, "members": ["network", "linear"]}
        else:
            options |= {"model.backbone": hub.image_model(family), "model.image_size": 16}
    return [f"--config={preset}", *words(options)]
