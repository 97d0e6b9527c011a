"""One image has one score, however it is handed over."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

from lightning_tpauc import Run, TPAUCClassifier, train
from lightning_tpauc.data.inputs._images import read_image
from lightning_tpauc.models import build_model
from lightning_tpauc.models._hub import Sizing
from tests.support.files import write_class_folders
from tests.support.program import QUIET

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)


class Floats(torch.nn.Module):
    def forward(self, inputs):
        return inputs.float()


def trained(**more):
    write_class_folders(Path("scans"), {"a": 20, "b": 20})
    data = {"data.source.root": "scans", "data.positive_classes": ["b"], "data.batch_size": 8, "trainer.max_epochs": 1}
    return Run.load(train("images", QUIET | data | {"model.min_tpr": 0.5, "model.max_fpr": 0.5} | more).folder)


def test_a_file_a_pil_image_its_bytes_and_a_dataset():
    made = trained(**{"model.backbone": "linear"})
    Image.fromarray(PIXELS).save("large.jpg")
    image = Image.open("large.jpg").copy()
    pixels = np.array(image)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    forms = ["large.jpg", image, pixels, pixels[None], [pixels], tensor, tensor[None], Subset([(image, 0)], [0])]
    assert len({made.predict(form).score.item() for form in (*forms, DataLoader([(tensor, 0)]))}) == 1
    with pytest.raises(ValueError, match="Divide them by 255"):
        made.predict(tensor[:, :32, :32].float())


def test_a_model_that_was_trained_on_bytes_gets_them_unscaled():
    images, target = torch.from_numpy(PIXELS).view(-1, 3, 10, 10), torch.arange(600) % 2
    network = torch.nn.Sequential(torch.nn.Flatten(), Floats(), torch.nn.Linear(300, 1))

    def make():
        return TPAUCClassifier(network, min_tpr=0.5, max_fpr=0.5, input_shape=[3, 10, 10])

    made = train((), QUIET, model=make, data=TensorDataset(images, target))
    np.testing.assert_allclose(made.predict(images).score, made.model(images).detach(), atol=1e-3)


def test_pages_are_refused_and_deep_grey_is_read_as_it_is_meant():
    grey, sizing = Image.fromarray(PIXELS[..., 0]), Sizing(16)
    grey.save("8.png"), grey.save("pages.tif", save_all=True, append_images=[grey])
    with pytest.raises(ValueError, match="several pages"):
        read_image(Path("pages.tif"), sizing)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 16).save("12.png")
    with pytest.raises(ValueError, match="at most 14 of its 16 bits"):
        read_image(Path("12.png"), sizing)
    Image.fromarray(65535 - PIXELS[..., 0].astype(np.uint16) * 257).save("white.tif", tiffinfo={262: 0})
    expected = read_image(Path("8.png"), sizing)
    torch.testing.assert_close(read_image(Path("white.tif"), sizing), expected, atol=0.005, rtol=0)


def test_a_timm_model_gets_its_own_interpolation_and_crop(recwarn):
    made = trained(**{"model.backbone": "timm/hf-hub:timm/test_vit.r160_in1k", "model.frozen_epochs": "all"})
    assert not [warning for warning in recwarn if "eval mode" in str(warning.message)]
    network, image = made.model.network.network, Image.fromarray(PIXELS)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert made.predict(image).score.item() == pytest.approx(network(transform(image)[None]).item(), abs=1e-5)
    resize = json.loads(made.export("model.pt2").read_text())["resize"]
    assert resize == {"side": 160, "interpolation": "bicubic", "crop": 0.95}


def test_a_model_of_the_hub_is_built_from_its_config(monkeypatch):
    config = {"architecture": "test_resnet", "pretrained_cfg": {"input_size": [3, 48, 48], "mean": [0.25] * 3}}
    Path("config.json").write_text(json.dumps(config))
    monkeypatch.setattr("timm.models._hub.download_from_hf", lambda *_, **__: "config.json")
    backbone = build_model("timm/hf-hub:clinic/scans", [3, 48, 48])
    assert backbone.size == 48 and backbone.mean.flatten().tolist() == [0.25] * 3
    assert backbone(torch.rand(2, 3, 48, 48)).shape == (2, 1)
