"""How earlier versions stored the rules for inputs. Where those read otherwise, a named setting keeps their scores."""

import json

import torch

from lightning_tpauc._privacy import hashed
from lightning_tpauc._types import State

DATA_FORMAT = 3

_LISTING = ("image", "root", "group", "header", "encoding")
_UNKNOWN_ROWS = 300  # that stand for the size of the training split
_NO_TWO_MEET = 1 << 63  # buckets


def inputs_of_format_1(checkpoint: State, source: State) -> State:
    """Return them in format 2, with the options of the run's ``source``."""
    learnt = checkpoint.get("LongTailDataModule", {}).get("source", {})
    if "rules" in learnt:
        given = {name: source[name] for name in ("id", "group", "header", "decimal") if source.get(name) is not None}
        layout = learnt["layout"] | {"options": learnt["layout"].get("options", {}) | given}
        return {"kind": "table", "rules": learnt["rules"], "layout": layout}
    shape = checkpoint.get("hyper_parameters", {}).get("input_shape")
    if not shape or not {"image", "group_pattern"} & source.keys():
        return {"kind": "tensors", "forms": {}}
    images = {"kind": "images", "side": shape[-1], "group_pattern": source.get("group_pattern")}
    if "image" in source:
        images["listing"] = {name: source.get(name) for name in _LISTING}
    return images


def _rule(rule: State) -> State:
    if "categories" in rule:
        return {"type": "category", "rare": 0.0, "rows": _UNKNOWN_ROWS, "shares": []} | rule
    guessed = {"type": "number", "gaps": 0.5 * rule["flag_missing"]}
    guessed["range"] = [rule["centre"] + reach * rule["spread"] for reach in (-6, -3, 3, 6)]
    if "day_first" in rule:
        guessed["type"] = "date or time"
    lowest, *_, highest = (guessed | rule)["range"]
    reach = highest - lowest + 1e-6 * (1 + abs(highest))
    rows = _UNKNOWN_ROWS if "gaps" in rule else 0  # a guess is not compared with
    return guessed | {"rows": rows, "edges": [lowest - reach, highest + reach], "below": [0.0, 1.0]} | rule


def _table(table: State) -> State:
    if not table["layout"]:
        return table
    layout = {"options": {}, "decimal": None, "empty_texts": [0.0, _UNKNOWN_ROWS]} | table["layout"]
    return table | {"rules": list(map(_rule, table["rules"])), "layout": layout}


def _method(images: State) -> State:
    method = dict(images.get("method", {"as_release_2": True}))
    method["draft"], method["white"] = method.pop("as_release_2", False), 65535
    return method


def _images(images: State) -> State:
    if images["kind"] != "images":
        return images
    return {"group_pattern": None, "listing": None, "shape": None} | images | {"method": _method(images)}


def _sentence_encoder(encoder: State) -> State:
    """Write down the pooling and the length as sentence-transformers reads them."""
    settings = encoder["settings"]
    if "pooling" not in settings:
        return encoder
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    takes_first, architecture = settings["pooling"] == "first", settings["architecture"]
    width = next(architecture[name] for name in ("hidden_size", "d_model", "dim", "n_embd") if name in architecture)
    files = {
        "modules.json": [
            {"idx": place, "name": str(place), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for place, (path, kind) in enumerate(modules)
        ],
        "sentence_bert_config.json": {"max_seq_length": settings["tokens"], "do_lower_case": False},
        "1_Pooling/config.json": {
            "word_embedding_dimension": width,
            "pooling_mode_cls_token": takes_first,
            "pooling_mode_mean_tokens": not takes_first,
        },
    }
    added = {
        name: torch.tensor(list(json.dumps(content).encode()), dtype=torch.uint8) for name, content in files.items()
    }
    return encoder | {"settings": {}, "tensors": encoder["tensors"] | added}


def _encoding(learnt: State) -> State:
    vocabulary = learnt["vocabulary"]
    if vocabulary and "terms" in vocabulary:
        vocabulary = dict(vocabulary, buckets=_NO_TWO_MEET)
        terms = vocabulary.pop("terms").split("\n")
        vocabulary["hashes"] = torch.tensor([hashed(term, _NO_TWO_MEET) for term in terms])
    if vocabulary:
        vocabulary = {"unknown": 0.3, "texts": _UNKNOWN_ROWS} | vocabulary
    images = learnt["images"] and _images(learnt["images"])
    if images and images["kind"] == "images" and images["shape"] == [3, images["side"], images["side"]]:
        images["shape"] = None
    if images and images["kind"] == "tensors":
        images = {"kind": "tensors", "forms": {"": [images["shape"], "float32"]}}
    encoder = learnt["encoder"] and _sentence_encoder(learnt["encoder"])
    return learnt | {"vocabulary": vocabulary, "images": images, "encoder": encoder}


def inputs_from_2(inputs: State, input_shape: list[int] | None) -> State:
    """Return a predictor's inputs. ``input_shape`` is that of a classifier."""
    if inputs["kind"] == "table":
        return _table(inputs)
    if inputs["kind"] == "encoded":
        return _encoding(inputs) | {"table": inputs["table"] and _table(inputs["table"])}
    if inputs["kind"] == "tensors" and not inputs["forms"] and len(input_shape or ()) == 3 and input_shape[0] == 3:  # type: ignore[index]
        return _images({"kind": "images", "side": input_shape[-1], "shape": input_shape})  # type: ignore[index]
    return _images(inputs)


def _source(source: State) -> State:
    if "rules" in source and "layout" in source:
        source = {"content": None} | _table(source)
    elif "method" in source or source.keys() <= {"content"}:
        source = {"content": None, "own_side": None} | source | {"method": _method(source)}
    if "encoded" in source:
        source = source | {"encoded": _encoding(source["encoded"])}
    if "encoded" in source and "table" in source:
        source["table"] = _table(source["table"])
    return source


def migrated_data(state: State) -> State:
    """Return the state of a ``LongTailDataModule``, which Lightning hands over without the rest of its checkpoint."""
    if state.get("format") == DATA_FORMAT:
        return state
    source = _source(state["source"])
    added: State = {"labels": None, "labelling": None, "label_columns": [], "tag_separator": None}
    added |= {"seen": None, "is_strict_split": False}
    return added | state | {"source": source, "format": DATA_FORMAT}
