"""Reading an offline wandb run back from its file."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, struct.Struct("<IHB")
WHOLE, LAST = 1, 4


def records(path):
    data, position, pending = path.read_bytes(), 7, b""
    while position + HEADER.size <= len(data):
        if (room := -position % BLOCK) < HEADER.size and room:
            position += room
            continue
        _, length, kind = HEADER.unpack_from(data, position)
        position += HEADER.size + length
        pending += data[position - length : position]
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}


@dataclass
class OfflineRun:
    folder: Path
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    artifacts: list = field(default_factory=list)
    group: str = ""
    name: str = ""
    id: str = ""

    def series(self, key):
        return [row[key] for row in self.history if key in row]

    def table(self, key):
        content = json.loads((self.folder / "files" / self.series(f"{key}.path")[-1]).read_text())
        return pd.DataFrame(content["data"], columns=content["columns"])


def read_run(root):
    """Return the one run under ``root``. Its summary is the latest value that each key was given."""
    (path,) = Path(root).glob("**/run-*.wandb")
    run = OfflineRun(path.parent)
    for record in records(path):
        if record.HasField("history"):
            run.history.append(as_dict(record.history.item))
            run.summary |= run.history[-1]
        run.summary |= as_dict(record.summary.update)
        run.config |= as_dict(record.config.update) | as_dict(record.run.config.update)
        run.group, run.name = record.run.run_group or run.group, record.run.display_name or run.name
        run.id = record.run.run_id or run.id
        if record.HasField("artifact"):
            run.artifacts.append(record.artifact)
    return run
