import hashlib
import io
import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest
import torch
import torchvision
import yaml

from lightning_tpauc.data import CIFAR10, CIFAR100, LongTailDataModule, TinyImageNet
from lightning_tpauc.run._presets import find_config
from tests.support.files import write_class_folders


def md5(content):
    return hashlib.md5(content).hexdigest()


def official_archive(official, classes, monkeypatch):
    """Build a small archive in CIFAR's format, and make torchvision's checksums those of its files."""
    labels = np.arange(2 * classes) % classes
    batch = pickle.dumps({"data": labels.astype(np.uint8)[:, None].repeat(3072, 1), "labels": labels.tolist()})
    meta = pickle.dumps({official.meta["key"]: [f"class{index}" for index in range(classes)]})
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in (("one", batch), ("two", batch), (official.meta["filename"], meta)):
            entry = tarfile.TarInfo(f"{official.base_folder}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    monkeypatch.setattr(official, "train_list", [["one", md5(batch)]])
    monkeypatch.setattr(official, "test_list", [["two", md5(batch)]])
    monkeypatch.setattr(official, "meta", official.meta | {"md5": md5(meta)})
    monkeypatch.setattr(official, "tgz_md5", md5(buffer.getvalue()))
    return buffer.getvalue()


@pytest.mark.parametrize(("kind", "classes"), [(CIFAR10, 10), (CIFAR100, 100)])
def test_a_download_is_whole_or_absent(kind, classes, serve, monkeypatch, tmp_path):
    official = getattr(torchvision.datasets, kind.__name__)
    body = official_archive(official, classes, monkeypatch)
    for faulty in ((body, 100), (body[:-1] + b"!", None)):
        monkeypatch.setattr(official, "url", serve("cifar.tar.gz", *faulty))
        with pytest.raises(OSError, match="Try again"):
            kind("data", download=True).prepare()
        assert list((tmp_path / "data").iterdir()) == []
    serve("cifar.tar.gz", body)
    kind("data").prepare()
    with pytest.raises(FileNotFoundError, match="--data.source.download true"):
        kind("data").catalog()
    source = kind("data", download=True)
    source.prepare()
    requests = serve.state["requests"]
    source.prepare()
    assert serve.state["requests"] == requests
    catalog = source.catalog()
    images = source.load(np.arange(4 * classes))
    assert images.shape[1:] == (3, 32, 32)
    assert (images[:, 0, 0, 0] * 255).round().tolist() == catalog.classes.tolist()
    (tmp_path / "data" / official.base_folder / "one").write_bytes(pickle.dumps("not the official bytes"))
    with pytest.raises(ValueError, match="is damaged"):
        source.catalog()


def test_cifar_from_class_folders(tmp_path):
    for part, size in (("train", 3), ("test", 1)):
        write_class_folders(tmp_path / "all/cifar10-lt" / part, dict.fromkeys("jihgfedcba", size))
    for root in ("all", "all/cifar10-lt"):
        source = CIFAR10(root)
        catalog = source.catalog()
        assert catalog.class_names == list("abcdefghij")
        brightness = source.load(np.arange(40)).mean((1, 2, 3))
        assert torch.corrcoef(torch.stack([brightness, torch.tensor(catalog.classes).float()]))[0, 1] < -0.98
    with pytest.raises(ValueError, match="has 10 classes"):
        CIFAR100("all/cifar10-lt").catalog()


def test_tiny_imagenet_gives_the_counts_of_table_2(tmp_path):
    names = [f"n{index:08d}" for index in range(200)]
    for name in names:
        folder = tmp_path / "tiny-imagenet-200/train" / name
        (folder / "images").mkdir(parents=True)
        (folder / f"{name}_boxes.txt").touch()
        for row in range(500):
            os.link(folder / f"{name}_boxes.txt", folder / f"images/{name}_{row}.JPEG")
    (tmp_path / "tiny-imagenet-200/wnids.txt").write_text("\n".join(reversed(names)))
    for subset, counts in ((1, (2100, 67900)), (2, (1400, 68600)), (3, (4200, 65800))):
        positive = yaml.safe_load(find_config(f"tiny-imagenet-lt-{subset}").read_text())["data"]["positive_classes"]
        data = LongTailDataModule(TinyImageNet(str(tmp_path)), positive)
        assert data.class_counts == counts
        assert [row["name"] for row in data.describe()["classes"] if row["positive"]] == [names[i] for i in positive]


def test_tiny_imagenet_downloads(serve, monkeypatch):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("tiny-imagenet-200/wnids.txt", "n1")
        archive.writestr("tiny-imagenet-200/train/n1/images/n1_0.JPEG", "")
    monkeypatch.setattr(TinyImageNet, "_url", serve("tiny.zip", buffer.getvalue()))
    monkeypatch.setattr(TinyImageNet, "_md5", md5(buffer.getvalue()))
    source = TinyImageNet("data", download=True)
    source.prepare()
    assert source.catalog().ids.tolist() == ["train/n1/images/n1_0.JPEG"]
