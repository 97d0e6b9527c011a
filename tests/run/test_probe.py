"""Frozen encoders of images, and backbones of the Hugging Face hub."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lightning_tpauc import Run, compare, train
from lightning_tpauc.data import Arrays, ImageFolder, LongTailDataModule
from lightning_tpauc.data.inputs._images import ImageInputs
from lightning_tpauc.data.sources import _feature_store
from lightning_tpauc.models._encoders import FrozenEncoder
from tests.support import hub
from tests.support.files import write_class_folders, write_image
from tests.support.program import QUIET, only, run

SCANS = QUIET | {"data.source.root": "scans", "data.positive_classes": ["c"], "folds": 2}


@pytest.fixture(autouse=True)
def scans():
    write_class_folders(Path("scans"), {"a": 24, "b": 24, "c": 24})


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that an encoder is given in training, and the thread that it ran in."""
    batches, encode = [], _feature_store.encoded_by

    def counted(network, samples):
        batches.append((len(samples), threading.get_ident()))
        return encode(network, samples)

    monkeypatch.setattr(_feature_store, "encoded_by", counted)
    return batches


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet", "convnext", "clip", "siglip"])
def test_features_are_those_of_the_librarys_own_preprocessing_and_model(kind):
    import transformers

    write_image(Path("wide.png"), size=(60, 40))
    data = LongTailDataModule(ImageFolder("scans"), ["c"], encoder=hub.image_model(kind))
    assert data.input_shape == (8 if kind in ("resnet", "convnext") else 32,)
    inputs = data.source.input_reader
    (ours,) = inputs.read("wide.png", 8).batches
    processor = transformers.AutoImageProcessor.from_pretrained("vision", use_fast=False)
    pixels = processor(Image.open("wide.png"), return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained("vision")(**pixels).last_hidden_state
    expected = hidden.mean((2, 3)) if hidden.ndim == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)
    torch.testing.assert_close(ours * inputs.scaling[1] + inputs.scaling[0], expected, atol=5e-3, rtol=0)


def test_a_probe_scores_and_exports_whatever_becomes_of_the_hub():
    trained = train("probe", SCANS | {"model.backbone": hub.image_model(), "model.image_size": 8, "then_test": True})
    before = trained.predict("scans").set_index("id").score
    assert trained.evaluations["oof"].auc.value > 0.9 and trained.predictor.inputs.images.side == 8

    hub.image_model(seed=1)
    shutil.rmtree(".wandb-home/LIGHTNING_TPAUC_CACHE")
    run("predict", "--ckpt_path", trained.folder, "--out", "test.csv")
    tested = pd.read_csv("test.csv", index_col="id").score
    assert len(tested) == 12 and np.allclose(tested, before[tested.index], atol=1e-3)
    shutil.rmtree("vision")
    alone = Run.load(shutil.copy(trained.checkpoint, "alone.ckpt"))
    assert np.array_equal(alone.predict("scans").score, before)

    about = json.loads(alone.export("probe.pt2").read_text())
    pixels = ImageInputs(8)
    pixels.adopt_method({"interpolation": about["resize"]["interpolation"]})
    served = torch.export.load("probe.pt2").module()(pixels.decode([Path("scans", name) for name in before.index]))
    assert np.allclose(served.detach(), before, atol=1e-3)


def test_features_are_computed_once_by_content_and_encoder(encoded):
    options = SCANS | {"data.encoder": hub.image_model(), "data.test_share": 0}
    train("probe", options)
    assert sum(size for size, _ in encoded) == 72
    encoded.clear()
    Path("scans").rename("moved")
    shutil.copytree("vision", "copy")
    others = {"data.source.root": "moved", "data.encoder": "hf/copy", "data.positive_classes": [], "model.min_tpr": 0.5}
    many = train("probe", options | others | {"data.one_vs_rest": True})
    assert encoded == [] and many.labels == ["a", "b", "c"]

    def computed(size=None):
        encoded.clear()
        assert LongTailDataModule(ImageFolder("moved", image_size=size), ["c"], encoder="hf/copy").input_shape == (32,)
        return sum(size for size, _ in encoded)

    for path in Path("moved/a").iterdir():
        write_image(path, seed=int(path.stem) + 9000)
    assert computed() == 16 and computed() == 0 and computed(size=8) == 48
    hub.image_model(folder="copy", seed=1)
    assert computed() == 48


def test_an_interrupted_pass_resumes_and_devices_and_workers_share_the_work(encoded, monkeypatch):
    monkeypatch.setattr(_feature_store, "ENCODER_BATCH", 4)
    monkeypatch.setattr(_feature_store, "_BATCHES_OF_A_FILE", 1)
    encoder, cpu = FrozenEncoder.of_images(hub.image_model(), None), torch.device("cpu")
    images, keys = torch.rand(24, 3, 16, 16), [bytes([row]) * 32 for row in range(24)]

    def failing(places):
        if places[0] >= 8:
            raise KeyboardInterrupt
        return images[places]

    def in_a_worker(places):
        assert torch.utils.data.get_worker_info() is not None
        return images[places]

    with pytest.raises(KeyboardInterrupt):
        _feature_store.FeatureStore(encoder, "").features(keys, failing, _feature_store.Machine([cpu], 0))
    encoded.clear()
    features = _feature_store.FeatureStore(encoder, "").features(
        keys, in_a_worker, _feature_store.Machine([cpu, cpu], 2)
    )
    assert [size for size, _ in encoded] == [4] * 4
    torch.testing.assert_close(features, encoder.build()(images))


@pytest.mark.slow
def test_a_blend_reads_an_image_and_its_columns():
    random = np.random.default_rng(0)
    bright, old = random.random((2, 160)) < 0.5
    for row, is_bright in enumerate(bright):
        write_image(Path(f"lesions/{row}.png"), 100 + 40 * is_bright, seed=row)
    table = pd.DataFrame({"file": [f"{row}.png" for row in range(160)], "age": 40 + 30 * old + random.random(160)})
    table = table.assign(sex=random.choice(["f", "m"], 160), note="no feature", ill=1 * (bright & old))
    table.to_csv("lesions/list.csv", index=False)
    source = {"path": "lesions/list.csv", "image": "file", "label": "ill", "features": ["age", "sex"]}
    options = {"data.source": {"class_path": "lightning_tpauc.data.ImageTable", "init_args": source}}
    options |= {"data.positive_classes": [1], "folds": 2, "members": ["network", "trees", "linear"], "then_test": True}
    trained = train("blend", QUIET | options | {"data.encoder": hub.image_model("resnet")})
    assert trained.evaluations["oof"].auc.value > 0.97  # where either alone reaches 0.83
    scores = trained.predict("lesions/list.csv")
    assert scores.id.tolist() == table.file.tolist() and (scores.flagged == table.ill).mean() > 0.9
    inputs = json.loads(trained.export("both.onnx").read_text())["inputs"]
    assert [each.get("columns", each["name"]) for each in inputs] == ["images", ["age"], ["sex"]]
    with pytest.raises(ValueError, match="Use the preset `probe`"):
        train("blend", QUIET | options)


def test_a_backbone_of_the_hub_is_finetuned_and_opens_without_it():
    options = {"model.backbone": hub.image_model("vit"), "model.frozen_epochs": 1, "trainer.max_epochs": 2, "folds": 1}
    trained = train("finetune", SCANS | options | {"data.source.image_size": 8})
    before = trained.predict("scans").score
    assert before.std() > 0
    shutil.rmtree("vision")
    assert np.array_equal(Run.load(trained.folder).predict("scans").score, before)
    run("test", "--ckpt_path", trained.folder)
    assert only("runs/*-test/report.html")


def test_timm_is_an_encoder_too_and_a_built_datamodule_keeps_the_presets(monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    data = LongTailDataModule(ImageFolder("scans", image_size=16), ["c"])
    trained = train("probe", QUIET | {"model.backbone": "timm/test_resnet", "folds": 2}, data=data)
    scores = Run.load(trained.folder).predict("scans").set_index("id").score
    assert data.encoder is None and scores.filter(like="c/").mean() > scores.filter(like="a/").mean() + 1
    with pytest.raises(ValueError, match="hf/facebook/dinov2-small cannot be loaded"):
        train("probe", QUIET | {"folds": 2}, data=data)


def test_no_code_of_a_model_is_run():
    hub.image_model()
    config = json.loads(Path("vision/config.json").read_text())
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    Path("vision/config.json").write_text(json.dumps(config | own_code))
    Path("vision/own.py").write_text("open('ran', 'w')")
    with pytest.raises(ValueError, match="no code of its own"):
        train("probe", SCANS | {"data.encoder": "hf/vision"})
    assert not Path("ran").exists()


def test_compare_searches_a_heads_decay_beside_the_model_that_is_fitted_whole():
    options = {"data.encoder": hub.image_model(), "objectives": ["bce"], "seeds": 1, "jobs": 1, "trials": 2, "folds": 1}
    options |= {"trainer.max_epochs": 1, "model.min_tpr": 0.5, "model.max_fpr": 0.5, "members": ["network"]}
    results = compare("probe", SCANS | options).set_index("objective")
    assert list(results.index) == ["bce", "linear model, fitted whole"] and "weight_decay" in results.settings["bce"]
    assert results.test_tpauc.iloc[1] > 0.5


@pytest.mark.parametrize("form", ["npy", "npz", "mapped"])
def test_arrays_are_a_source(form):
    random = np.random.default_rng(0)
    target = np.arange(120) % 4 == 0
    signals = random.normal(size=(120, 2, 5)) + target[:, None, None]
    np.save("x.npy", signals), np.save("y.npy", target), np.save("new.npy", signals[:7])
    np.savez("all.npz", signals=signals, y=target, patient=np.arange(120) // 4)
    options = QUIET | {"data.encoder": None, "folds": 2}
    if form == "mapped":
        trained = train("probe", options, data=Arrays(np.load("x.npy", mmap_mode="r"), target))
    else:
        files = (
            {"path": "x.npy", "label": "y.npy"}
            if form == "npy"
            else {"path": "all.npz", "label": "y", "group": "patient"}
        )
        options |= {"data.source": {"class_path": "lightning_tpauc.data.Arrays", "init_args": files}}
        trained = train("probe", options | {"data.positive_classes": [1]})
    assert trained.evaluations["oof"].auc.value > 0.9
    run("predict", "--ckpt_path", trained.folder, "--data.source.path", "new.npy", "--out", "new.csv")
    written = pd.read_csv("new.csv")
    assert np.allclose(written.score, trained.predict(signals).score[:7], atol=1e-5) and written.label.isna().all()


def test_arrays_that_cannot_be_used_are_refused():
    np.save("objects.npy", np.array([{}, {}]))
    np.savez("two.npz", a=np.zeros((9, 2)), b=np.zeros((9, 2)), y=np.zeros(8))
    for source, message in [
        (Arrays("objects.npy", "y"), "not with the dtype object"),
        (Arrays("two.npz", "y"), "Name the samples with `inputs`"),
        (Arrays("two.npz", "z", inputs="a"), r"one of the arrays \['a', 'b', 'y'\]"),
        (Arrays("two.npz", "y", inputs="a"), "each of the 9 samples, got 8"),
    ]:
        with pytest.raises(ValueError, match=message):
            source.catalog()
    with pytest.raises(ValueError, match="set `data.encoder` to null"):
        train("probe", QUIET, data=Arrays(np.random.default_rng(0).random((90, 2)), np.arange(90) % 2))


@pytest.mark.parametrize("kind", ["mobilevit", "efficientnet"])
def test_a_family_whose_preprocessing_cannot_be_repeated_is_refused(kind):
    with pytest.raises(ValueError, match="prepares its images in a way that this package cannot repeat"):
        FrozenEncoder.of_images(hub.image_model(kind), None)


def test_a_masked_autoencoder_hides_nothing():
    network, images = FrozenEncoder.of_images(hub.image_model("mae"), None).build(), torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(network(images), network(images), atol=1e-5, rtol=0)
