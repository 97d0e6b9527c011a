"""What a config says of a frozen encoder."""

from dataclasses import replace

from lightning.pytorch.utilities import rank_zero_warn

from lightning_tpauc.data._datamodule import LongTailDataModule
from lightning_tpauc.models._blend import NETWORK
from lightning_tpauc.models._hub import HUB, INSTALL_ADVICE, has_transformers
from lightning_tpauc.run._spec import RunSpec

_WITHOUT_A_BODY = {"backbone": "linear", "pretrained": False, "frozen_epochs": 0, "body_rate_factor": 1.0}


def _encoder_of(spec: RunSpec) -> str | None:
    built = spec.data.built
    return built.encoder if isinstance(built, LongTailDataModule) else spec.data.options.get("encoder")


def _with_encoder(spec: RunSpec, name: str | None) -> RunSpec:
    if isinstance(spec.data.built, LongTailDataModule):
        spec.data.built.encoder = name
        return spec
    return replace(spec, data=spec.data.with_options(encoder=name))


def with_settled_encoder(spec: RunSpec) -> RunSpec:
    """Move a backbone that no network would train to the data, and let n-grams do without a missing extra."""
    backbone = spec.model.options.get("backbone")
    if NETWORK not in spec.members and isinstance(backbone, str) and "/" in backbone:
        spec = _with_encoder(replace(spec, model=spec.model.with_options(**_WITHOUT_A_BODY)), backbone)
    is_of_hub = (_encoder_of(spec) or "").startswith(f"{HUB}/")
    if is_of_hub and "ngrams" in spec.members and spec.start is None and not has_transformers():
        rank_zero_warn(
            f"The text is read by its n-grams alone, and a sentence encoder would add to them. {INSTALL_ADVICE}"
        )
        return _with_encoder(spec, None)
    return spec
