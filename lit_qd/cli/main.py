"""The commands and their options."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import lit_qd
from lit_qd.cli import tables
from lit_qd.cli.selection import selection
from lit_qd.errors import Diverged, InputError
from lit_qd.files import to_json


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _command(
    commands: Any, name: str, about: str, call: Callable[..., Any], show: Callable[[Any], str], *shared: str
) -> argparse.ArgumentParser:
    """Options that are left out are not passed on, so the library's defaults are the only ones."""
    parser = commands.add_parser(name, help=about, description=about, argument_default=argparse.SUPPRESS)
    parser.set_defaults(call=call, show=show)
    for option in shared:
        parser.add_argument(*option.split(), **_SHARED[option])
    parser.add_argument("--json", action="store_true", default=False, help="print the result as JSON")
    return parser


def _mapping(text: str, example: str = "{obs: [a, b], action: c}") -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(f"write it as {example}") from error


def _arguments(text: str) -> Any:
    return _mapping(text, "{name: value}")


_OUTPUT = "-o --output"
_SHARED: dict[str, dict[str, Any]] = {
    "run": {"metavar": "RUN", "help": "a run folder or a checkpoint"},
    "sources": {"nargs": "+", "metavar": "SOURCE", "help": "dataset ids or paths, read as one"},
    "--env": {"help": "a Gymnasium id or module:Name-v0, to replace the one that the data names"},
    "--accelerator": {"choices": ("auto", "cpu", "cuda", "gpu"), "help": "where to compute estimates (default: auto)"},
    "--data": {"nargs": "+", "metavar": "SOURCE", "help": "the logs, if they have moved or you have others"},
    "--columns": {"type": _mapping, "help": "which columns hold what, as {obs: [a, b], action: c} or a YAML file"},
    _OUTPUT: {"required": True, "help": "a Minari id such as mine/walker-v0, or a path"},
}


def _info(sources: list[str], **options: Any) -> dict[str, Any]:
    return lit_qd.load_dataset(sources, **options).info()


def _written(name: str) -> Callable[..., dict[str, Any]]:
    """Call a function that writes a dataset, and describe what it wrote."""

    def call(**options: Any) -> dict[str, Any]:
        path = getattr(lit_qd, name)(**options)
        return {"path": str(path)} | lit_qd.load_dataset(path, options.get("env")).info()

    return call


def _report(**options: Any) -> dict[str, Any]:
    return {"report": str(lit_qd.report(**options))}


def _sweep(settings: Sequence[str] = (), **options: Any) -> dict[str, Any]:
    if malformed := [setting for setting in settings if "=" not in setting]:
        raise InputError(f"--set takes a name and a value, such as trainer.max_steps=1000, not {malformed[0]}.")
    return lit_qd.sweep(overrides=dict(setting.split("=", 1) for setting in settings), **options)


def _library(name: str) -> Callable[..., Any]:
    return lambda **options: getattr(lit_qd, name)(**options)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="lit-qd", description=lit_qd.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("fit", help="train a learner; for example, fit --config configs/walker_me.yaml")

    about = "measure returns and diversity, or with no simulator estimate them, and recommend an agent"
    measuring = "--env", "--data", "--accelerator"
    evaluate = _command(commands, "evaluate", about, _library("evaluate"), tables.evaluation, *measuring)
    evaluate.add_argument("run", nargs="+", metavar="RUN", help="run folders or checkpoints, whose agents are compared")
    evaluate.add_argument("--episodes", type=int, help="for each agent (default: 10)")
    evaluate.add_argument("--seed", type=int, help="the first reset seed (default: 0)")
    evaluate.add_argument("--bandwidth", type=float, help="of the diversity kernel (default: 1)")
    evaluate.add_argument("--off-policy", action="store_true", help="estimate returns even if there is a simulator")
    evaluate.add_argument("--updates", type=int, help="fit a new model of the logs for estimates, with this many")

    about = "find the best agent by a few trials, in an environment or on real hardware"
    select = _command(commands, "select", about, _library("select"), selection, "--env")
    select.add_argument("runs", nargs="+", metavar="RUN", help="run folders or checkpoints, whose agents are pooled")
    select.add_argument("--env-args", "--env_args", type=_arguments, help="for the environment, as {name: value}")
    select.add_argument("--trials", type=int, help="the most episodes in all (default: 5; with --tried, no limit)")
    select.add_argument("--tried", metavar="CSV", help="your own trials so far, as agent,return; says what to try next")
    select.add_argument("--seed", type=int, help="the first reset seed (default: 0)")

    about = "film all agents side by side"
    render = _command(commands, "render", about, _library("render"), tables.paths, "run", "--env")
    render.add_argument("-o", "--output", help="an .mp4 or .gif file (default: RUN/rollouts.mp4)")
    render.add_argument("--steps", type=int, help="the most steps to show (default: 500)")
    render.add_argument("--size", type=int, help="pixels for each agent (default: 256)")
    render.add_argument("--seed", type=int, help="the reset seed (default: 0)")

    about = "write a self-contained policy for each agent"
    export = _command(commands, "export", about, _library("export"), tables.paths, "run")
    export.add_argument("-o", "--output", help="a folder (default: RUN/export)")
    export.add_argument("--format", choices=("onnx", "torch"), help="ONNX, or a torch.export program (default: onnx)")
    export.add_argument("--controllers", action="store_true", help="write controllers even for unnamed readings")
    export.add_argument("--agent", type=int, help="write only this agent")
    export.add_argument("--measures", type=_arguments, help="write only the agent nearest to these, as {name: value}")

    about = "write one self-contained HTML page; several runs make a comparison"
    report = _command(commands, "report", about, _report, tables.paths, *measuring)
    report.add_argument("run", nargs="+", metavar="RUN", help="run folders, checkpoints, or folders of runs")
    report.add_argument("-o", "--output", help="the page (default: report.html in the folder that holds the runs)")
    report.add_argument("--episodes", type=int, help="for each agent of a single run (default: 10)")

    sweep = _command(commands, "sweep", "run what is unfinished of a study, and compare", _sweep, tables.study)
    sweep.add_argument("study", metavar="STUDY", help="a study file, or the name of one in configs/studies")
    sweep.add_argument("--list", dest="list_only", action="store_true", help="print the cells and run none")
    sweep.add_argument("--index", type=int, help="run this one cell")
    sweep.add_argument("--jobs", type=int, help="cells at once (default: one for each GPU, else for each core)")
    sweep.add_argument("--root", help="where the study's folder goes (default: runs)")
    sweep.add_argument("--files", help="a folder of D4RL's or DiveOff's files, instead of the built-in data")
    sweep.add_argument("--set", dest="settings", action="append", metavar="NAME=VALUE", help="a setting for every cell")

    datasets = commands.add_parser("dataset", help="describe, record, convert or relabel a dataset")
    actions = datasets.add_subparsers(required=True, metavar="ACTION")
    about = "print steps, episodes, spaces, returns and what will hurt"
    _command(actions, "info", about, _info, tables.dataset, "sources", "--env", "--columns")

    about = "record a Minari dataset from a run's agents, or with RUN as `random` from random actions"
    record = _command(actions, "record", about, _written("record"), tables.dataset, "run", "--env", _OUTPUT)
    record.add_argument("--steps", type=int, help="at least this many, in whole episodes (default: 100000)")
    record.add_argument("--seed", type=int, help="fixes start states and sampled actions (default: 0)")
    record.add_argument("--deterministic", action="store_true", help="do not sample actions")

    about = "write any dataset as a Minari one"
    _command(actions, "convert", about, _written("convert"), tables.dataset, "sources", "--env", "--columns", _OUTPUT)

    about = "write Walker or Quadruped data with another task's rewards"
    relabel = _command(actions, "relabel", about, _written("relabel"), tables.dataset, "sources", _OUTPUT)
    relabel.add_argument("--env", required=True, help="the task, such as dm_control/walker-run-v0")
    return parser


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    try:
        if args[:1] == ["fit"]:
            from lit_qd.cli.fit import fit

            fit(args[1:])
            return
        options = vars(build_parser().parse_args(args or ["--help"]))
        call, show, as_json = (options.pop(key) for key in ("call", "show", "json"))
        result = call(**options)
        print((to_json if as_json else show)(result))
        if not options.get("list_only") and any(cell["status"] == "failed" for cell in result.get("cells", [])):
            raise SystemExit(1)
    except (InputError, Diverged, OSError) as error:
        print("lit-qd: error:", " ".join(str(error).split()), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
