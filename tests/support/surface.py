"""The public surface, as sorted lines. `python -m tests.support.surface` adds new lines to the snapshot."""

import importlib
import inspect
import re

from lightning_tpauc import functional
from lightning_tpauc._shell import HelpWanted
from lightning_tpauc.cli import _dashboard, _export, _monitor, _plan, _score
from lightning_tpauc.cli._main import COMMANDS
from lightning_tpauc.data._plan import ClassCounts
from lightning_tpauc.evaluation._scores import Rates
from lightning_tpauc.evaluation._subgroups import Subgroup
from lightning_tpauc.evaluation._watching import Alarm
from lightning_tpauc.experiments._results import COLUMNS
from lightning_tpauc.losses._named import _RECIPES
from lightning_tpauc.losses._weighting import Calibration
from lightning_tpauc.run._presets import preset_names
from tests.support.program import ROOT

PACKAGES = [
    "",
    ".callbacks",
    ".cli",
    ".data",
    ".evaluation",
    ".functional",
    ".losses",
    ".metrics",
    ".models",
    ".module",
    ".run",
]
# What the packages share with each other, and the manual does not name. The site's reference leaves them out too.
SHARED = set(re.findall(r'- "!\^(\w+)\$"', (ROOT / "mkdocs.yml").read_text(encoding="utf-8")))
UNNAMED = {(kind, "__init__") for kind in ("Run", "Evaluation", "Guarantee", "Monitoring")}
UNNAMED |= {("Evaluation", member) for member in ("by", "deployed", "chose_model", "calibration")}
OVERRIDDEN = {"log", "on_save_checkpoint"}  # by the mixin, whose bases do not include Lightning
SNAPSHOT = ROOT / "tests/released/surface.txt"


def exported():
    for suffix in PACKAGES:
        package = importlib.import_module(f"lightning_tpauc{suffix}")
        yield from ((f"{package.__name__}.{name}", getattr(package, name)) for name in package.__all__)


def _parameters(name, function):
    """A line for each parameter, so that an added one changes no other line."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters):
        where = {p.KEYWORD_ONLY: "", p.VAR_KEYWORD: "**", p.VAR_POSITIONAL: "*"}.get(p.kind, f"{place}: ")
        yield f"{name}({where}{p.name}{'' if p.default is p.empty else f'={p.default!r}'})"


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("lightning_tpauc")


def _members(name, kind):
    """Hooks and other overrides are left out: their signatures are Lightning's, torch's and torchmetrics'."""
    foreign = {member for base in kind.__mro__ if not _is_ours(base) for member in vars(base)} | OVERRIDDEN
    own = {member: value for base in kind.__mro__[::-1] if _is_ours(base) for member, value in vars(base).items()}
    for member, value in own.items():
        if member in SHARED or (name, member) in UNNAMED:
            continue
        if member in ("__init__", "forward", "update") or not (member.startswith("_") or member in foreign):
            yield f"{name}.{member}"
            if inspect.isfunction(value):
                yield from _parameters(f"{name}.{member}", value)


def python_lines():
    described = set()
    for name, thing in exported():
        yield name
        if thing not in described:
            described.add(thing)
            yield from _members(thing.__name__, thing) if inspect.isclass(thing) else _parameters(thing.__name__, thing)
    for result in (
        functional._statistics.Interval,
        functional._statistics.Comparison,
        functional._operating_point.OperatingPoints,
        functional._operating_point.OperatingPoint,
        functional._histogram.Bounds,
        functional._theory.Risks,
        functional._theory.BoundCondition,
        functional.CertifiedThreshold,
        functional.RequiredSamples,
        functional.Rate,
        functional.Screening,
        functional.Difference,
        Rates,
        Subgroup,
        Calibration,
        Alarm,
        ClassCounts,
    ):
        yield from (f"{result.__name__}[{place}] is {field}" for place, field in enumerate(result._fields))


def command_lines():
    parsers = {"score": _score._parser(), "dashboard": _dashboard._parser(), "export": _export._parser()}
    parsers |= {"plan": _plan._parser(), "monitor": _monitor._parser()}
    for command in ("fit", "validate", "test", "predict", "compare", "describe"):
        try:
            importlib.import_module(f"lightning_tpauc.cli.{COMMANDS[command][0]}").run(command, ["--help"])
        except HelpWanted as wish:
            parsers[command] = wish.args[0]
    shared = set.intersection(*(_flags(parsers[command]) for command in ("fit", "test", "describe", "compare")))
    shared -= {"--folds"}  # which `compare` has with a meaning of its own
    yield from (f"config {flag}" for flag in shared)
    for command, parser in parsers.items():
        flags = _flags(parser)
        yield from (f"{command} {flag}" for flag in (flags - shared if shared <= flags else flags))
    yield from (f"preset {name}" for name in preset_names())
    yield from (f"objective {name}" for name in _RECIPES)
    yield from (f"results.csv {name}" for name in COLUMNS)


def _flags(parser):
    """The Trainer's options are Lightning's."""
    flags = {flag for action in parser._actions for flag in action.option_strings}
    return {
        flag for flag in flags if not re.match(r"--trainer\.|--print_(shtab|completion)|.*(\+|:keep|:discard)$", flag)
    }


def surface():
    return {*python_lines(), *command_lines()}


if __name__ == "__main__":
    kept = SNAPSHOT.read_text(encoding="utf-8").splitlines() if SNAPSHOT.exists() else []
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})), encoding="utf-8")
