"""How raw things become tensors. It is learnt in training, and a checkpoint keeps it as plain data."""

from typing import Any

from lightning_tpauc.data.inputs._base import Form, Inputs, Reading, forms_of, load_array
from lightning_tpauc.data.inputs._encoded import ENCODER_BATCH, EncodedInputs, encoded_by
from lightning_tpauc.data.inputs._image_files import (
    Sizing,
    check_image_size,
    existing_folder,
    image_files,
    read_image,
    subfolders,
)
from lightning_tpauc.data.inputs._images import ImageInputs, listed_images, names_in_paths
from lightning_tpauc.data.inputs._table import TableInputs
from lightning_tpauc.data.inputs._vocabulary import Vocabulary

_KINDS: dict[str, type[Inputs]] = {each.kind: each for each in (Inputs, ImageInputs, TableInputs, EncodedInputs)}


def restored_inputs(state: dict[str, Any]) -> Inputs:
    """Return the inputs whose ``state`` this is."""
    return _KINDS[state["kind"]].restored(state)
