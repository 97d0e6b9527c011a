"""Reading the files that ``--config`` names, and writing such a file."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml

from lightning_tpauc._files import decode
from lightning_tpauc._types import Options
from lightning_tpauc.run._presets import find_config, is_preset

CONFIG_FORMAT = 1
_DEEPEST_EXTENSION = 10


@dataclass(frozen=True)
class Document:
    """Settings as YAML, from a preset, from another file, or given outright."""

    text: str
    origin: Literal["preset", "file", "given"]

    @cached_property
    def settings(self) -> Options:
        return yaml.safe_load(self.text)


def read_config(path: Path) -> str:
    """Read a config as an editor may have saved it, and refuse what YAML would silently drop."""
    text = decode(path.read_bytes(), path)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        yaml.safe_load(text)  # which refuses tags, such as !!python/object
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a config. Look for brackets that repeat.") from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        raise ValueError(
            f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}. Indent with spaces, and "
            "put a Windows path in single quotes."
        ) from None
    if not isinstance(root, yaml.MappingNode):
        raise ValueError(f"{path} is not a config. It should hold keys such as `model:` and `data:`.")
    _refuse_repeated_keys(root, path)
    version = next((value.value for key, value in root.value if key.value == "config_format"), CONFIG_FORMAT)
    if str(version).isdecimal() and int(version) > CONFIG_FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this version reads up to {CONFIG_FORMAT}. Upgrade lightning-tpauc."
        )
    return text


def _refuse_repeated_keys(node: yaml.MappingNode, path: Path) -> None:
    seen = set()
    for key, value in node.value:
        if str(key.value) in seen:
            raise ValueError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice. Merge the two.")
        seen.add(str(key.value))
        if isinstance(value, yaml.MappingNode) and value.start_mark.index > key.start_mark.index:  # not an alias
            _refuse_repeated_keys(value, path)


def config_files(name: str, beside: Path | None = None, depth: int = 0) -> list[Document]:
    """Return a file or a preset, after the configs that it names under ``extends``."""
    path = beside / name if beside and (beside / name).is_file() else find_config(name)
    document = Document(read_config(path), "preset" if is_preset(path) else "file")
    if "extends" not in document.settings:
        return [document]
    own = dict(document.settings)
    bases = own.pop("extends")
    bases = bases if isinstance(bases, list) else [bases]
    if depth > _DEEPEST_EXTENSION:
        raise ValueError(f"{path} extends itself, and `extends` cannot form a loop.")
    documents = [each for base in bases for each in config_files(str(base), path.parent, depth + 1)]
    if own:
        documents.append(replace(document, text=yaml.safe_dump(own, sort_keys=False)))
    return documents


class _Dumper(yaml.SafeDumper):
    """Also quotes a text such as 1e3, which the parser would take for a number."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d_.]+[eE][-+]?\d+$"), list("-+.0123456789")
)


def config_text(settings: dict[str, Any]) -> str:
    """Return what a config file holds."""
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
