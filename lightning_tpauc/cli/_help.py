"""A ``--help`` that fits on a screen. The parser's own lists every option of Lightning, and is ``--help_all``."""

import textwrap
from typing import Any

from lightning_tpauc._internals import option_help
from lightning_tpauc._terminal import PROGRAM, with_shell_quotes
from lightning_tpauc.cli._main import COMMANDS, FOR_YOUR_DATA
from lightning_tpauc.run._presets import preset_names

_WIDTH, _INDENT = 110, 30
_TABLE = "--config blend --data.source.path FILE --data.source.label COL --data.positive_classes '[yes]'"
_BEST = "--ckpt_path RUN/checkpoints/best.ckpt"
_EXAMPLES = {
    "fit": ["--config digits --then_test true", _TABLE, "--ckpt_path RUN/checkpoints/last.ckpt   # resumes"],
    "validate": [_BEST],
    "test": [_BEST, f"{_BEST} --data.source.path NEW.csv"],
    "certify": [f"{_BEST}   # on the test split", f"{_BEST} --data.source.path NEW.csv"],
    "predict": [
        f"{_BEST} --data.source.path NEW.csv --out scores.csv",
        f"{_BEST} --data.source.root NEW_IMAGES",
        f"{_BEST}   # the test split",
    ],
    "describe": ["--config digits", _TABLE],
    "compare": ["--config digits --out DIR", f"{_TABLE.replace('blend', 'table')} --out DIR"],
}
# The parser has no words for the options of a source until it knows which, and Lightning's run to paragraphs.
_WORDS = {
    "config": "A YAML file or a preset. Several stack, and later options win.",
    "model": "Your own module with the mixin, by its class path. --model.help CLASS lists its options.",
    "data": "Your own LightningDataModule, by its class path.",
    "data.source.path": "A table: a CSV, TSV, .xlsx or Parquet file.",
    "data.source.label": "A table's column of labels, by name or by number from 0; or several, as in '[a, b]'.",
    "data.source.exclude": "A table's columns that are not features, such as '[name, date]'.",
    "data.source.group": "A table's column, such as the patient, whose rows stay in one split.",
    "data.source.time": "A table's column of dates or numbers. Later rows are then held out.",
    "data.source.id": "A table's column of unique names for the rows. It is no feature, and `predict` writes it.",
    "data.source.text": "A table's columns of free text, such as '[title, abstract]', for the preset text.",
    "data.source.root": "The folder of an image set.",
    "data.source.group_pattern": r"Finds the patient in an image's path, such as 'patient(\d+)'.",
    "trainer.max_epochs": "How many epochs to train.",
    "trainer.devices": "How many devices to train on.",
    "trainer.default_root_dir": "Where a run's folder is made. By default runs.",
}
_PLACES = ["data.source.path", "data.source.root"]
_DATA = [name for name in _WORDS if name.startswith("data.")] + ["data.positive_classes", "data.positive_threshold"]
_REGION = ["model.min_tpr", "model.max_fpr"]
_TRAINING = ["model.backbone", "model.pretrained", "model.learning_rate", "data.batch_size", "trainer.max_epochs"]
_EVALUATION = [
    "ckpt_path",
    *_PLACES,
    *_REGION,
    "deploy",
    "by",
    "every_subgroup",
    "aggregate",
    "prevalence",
    "hardest",
    "json",
    "trainer.default_root_dir",
]
_OPTIONS = {
    "fit": [
        *(*_DATA, *_REGION, "model.objective", *_TRAINING, "trainer.devices", "trainer.default_root_dir"),
        *("ckpt_path", "run_name", "then_test", "folds", "members", "deploy", "jobs", "json", "model", "data"),
    ],
    "validate": _EVALUATION,
    "test": _EVALUATION,
    "certify": [name for name in _EVALUATION if name not in _REGION],
    "predict": ["ckpt_path", *_PLACES, "deploy", "probability", "prevalence", "reasons", "out"],
    "describe": [*_DATA, "data.val_share", "data.test_share", "json", "plot"],
    "compare": [
        *("out", *_DATA, *_REGION, *_TRAINING),
        *("objectives", "seeds", "search", "trials", "folds", "regions", "subsets", "jobs"),
    ],
}


def help_text(command: str, parser: Any, whole: bool) -> str:
    """Return the parser's whole help, or the short one."""
    parser.description = COMMANDS[command][1]
    return with_shell_quotes(parser.format_help() if whole else _short_help(command, parser))


def _short_help(command: str, parser: Any) -> str:
    """Return a command's examples and the options that most users need."""
    words = option_help(parser) | _WORDS
    options = [
        textwrap.fill(
            f"--{name:<{_INDENT - 5}} {words[name]}",
            _WIDTH,
            initial_indent="  ",
            subsequent_indent=" " * _INDENT,
            break_on_hyphens=False,
        )
        for name in ["config", *_OPTIONS[command]]
        if name in words  # a user's own module or data has other options
    ]
    presets = textwrap.fill(
        ", ".join(dict.fromkeys([*FOR_YOUR_DATA, *preset_names()])),
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="  ",
        break_on_hyphens=False,
    )
    sections = [
        f"usage: {PROGRAM} {command} [--config FILE_OR_PRESET] [--OPTION VALUE ...]",
        COMMANDS[command][1],
        "\n".join(["examples:", *(f"  {PROGRAM} {command} {example}" for example in _EXAMPLES[command])]),
        "\n".join(["main options:", *options]),
        *([] if _BEST in _EXAMPLES[command][0] else [f"presets:\n{presets}"]),
        "--help_all lists every option, --data.source.help NAME those of a source, and --print_config their values.",
    ]
    return "\n\n".join(sections)
