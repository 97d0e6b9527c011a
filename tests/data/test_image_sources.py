import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_tpauc.data import ImageFolder, ImageTable, LongTailDataModule
from lightning_tpauc.data.inputs._images import read_image
from lightning_tpauc.models._hub import Sizing
from tests.support.files import write_class_folders, write_image

SIZES = {"cat": 30, "dog": 20}


def test_every_kind_of_image_gives_the_same_picture(tmp_path):
    grey = np.zeros((40, 40), dtype=np.uint8)
    grey[:20], grey[20:, :20] = 200, 90
    upright, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    kinds = {
        "grey.png": (upright, {}),
        "rgba.png": (upright.convert("RGBA"), {}),
        "palette.gif": (upright.convert("P"), {}),
        "cmyk.jpg": (upright.convert("CMYK"), {"quality": 100}),
        "sixteen.png": (Image.fromarray(grey.astype(np.uint16) * 257), {}),
        "sixteen.tif": (Image.fromarray(grey.astype(np.uint16) * 257), {}),
        "turned.jpg": (upright.rotate(90), {"exif": turned, "quality": 100}),
        "wide.bmp": (upright.resize((120, 40), Image.Resampling.NEAREST), {}),
    }
    for name, (image, options) in kinds.items():
        image.save(tmp_path / name, **options)
        corners = read_image(tmp_path / name, Sizing(16))[:, ::15, ::15] * 255
        torch.testing.assert_close(
            corners, torch.tensor([[200.0, 200], [90, 0]]).expand(3, 2, 2), atol=2, rtol=0, msg=name
        )


def test_transparent_pixels_are_white_whatever_they_hide(tmp_path):
    Image.new("RGBA", (8, 8), (9, 99, 0, 0)).save(tmp_path / "clear.png")
    assert read_image(tmp_path / "clear.png", Sizing(8)).min() == 1


def test_stray_files_are_skipped(tmp_path):
    write_class_folders(tmp_path / "pets", SIZES)
    for stray in (".DS_Store", "cat/.DS_Store", "cat/._001.png", "dog/Thumbs.db", "notes.txt", "__MACOSX/cat/1.png"):
        (tmp_path / "pets" / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / stray).write_text("x")
    write_image(tmp_path / "pets/dog/more/EXTRA.JPG")
    catalog = ImageFolder("pets").catalog()
    assert (catalog.class_names, np.bincount(catalog.classes).tolist()) == (["cat", "dog"], [30, 21])


def test_images_are_read_lazily_and_a_corrupt_one_is_named(tmp_path):
    write_class_folders(tmp_path / "pets", SIZES)
    broken = tmp_path / "pets/dog/007.png"
    broken.write_bytes(broken.read_bytes()[:100])
    source = ImageFolder("pets", image_size=16)
    source.catalog()
    assert source.load(np.arange(30)).shape == (30, 3, 16, 16)
    with pytest.raises(ValueError, match="dog/007.png cannot be read"):
        source.load(np.arange(50))


def test_memory_is_little_more_than_the_names(tmp_path):
    for name in SIZES:
        (tmp_path / name).mkdir()
        for row in range(5000):
            (tmp_path / name / f"{row:08d}.png").touch()
    data = LongTailDataModule(ImageFolder(str(tmp_path)), ["dog"])
    tracemalloc.start()
    data.setup()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.class_counts == (3500, 3500)
    assert peak < 300 * 10_000


def test_ready_made_split_folders(tmp_path):
    for split, count in (("train", 20), ("Validation", 5), ("test", 7)):
        write_class_folders(tmp_path / "pets" / split, {"cat": count, "dog": count})
    counts = LongTailDataModule(ImageFolder("pets"), ["dog"]).describe()
    assert [counts[split]["positives"] for split in ("train", "val", "test")] == [20, 5, 7]


def test_groups_come_from_file_names(tmp_path):
    write_class_folders(tmp_path / "pets", SIZES, name="p{patient}_{row}.png")
    data = LongTailDataModule(ImageFolder("pets", group_pattern=r"p(\d+)_"), ["dog"])
    sides = [{name[4:].split("_")[0] for name in data.ids(split)} for split in ("train", "val", "test")]
    assert sum(map(len, sides)) == 15
    with pytest.raises(ValueError, match="finds no group in 'cat/p0_0.png'"):
        ImageFolder("pets", group_pattern="patient(.)").catalog()


@pytest.mark.parametrize(("extra", "message"), [("loose.png", "in no class folder"), ("cat/x.heic", "Convert it")])
def test_an_image_is_never_left_out_silently(tmp_path, extra, message):
    (write_class_folders(tmp_path / "pets", SIZES) / extra).touch()
    with pytest.raises(ValueError, match=message):
        ImageFolder("pets").catalog()


def test_a_missing_folder_is_named():
    with pytest.raises(FileNotFoundError, match="data folder nowhere does not exist"):
        ImageFolder("nowhere").catalog()


def test_a_table_of_paths(tmp_path):
    write_class_folders(tmp_path / "pets", SIZES)
    rows = [
        f"{name}\\{row:03d}.png;{name};{row};{('Train', 'val', 'test')[row % 3]}" for name in SIZES for row in range(18)
    ]
    listing = tmp_path / "pets/list.csv"

    def source(lines):
        listing.write_text("\n".join(["File;Kind;Owner;Set", *lines]))
        return ImageTable(str(listing), "file", "kind", group="owner", split="set", image_size=8)

    data = LongTailDataModule(source(rows), ["dog"])
    assert data.ids("val")[:2] == ["cat/001.png", "cat/004.png"]
    assert next(iter(data.val_dataloader()))[1].tolist() == [0] * 6 + [1] * 6
    for extra, message in (("./cat/000.png;cat;0;test", "also on line 2"), ("gone.png;cat;0;test", "line 38.*no file")):
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            source([*rows, extra]).catalog()
