"""The commands and their options."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import lit_qd
from lit_qd.cli import tables
from lit_qd.errors import Diverged, InputError
from lit_qd.files import to_json


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _command(
    commands: Any, name: str, about: str, call: Callable[..., Any], show: Callable[[Any], str], run: bool = True
) -> argparse.ArgumentParser:
    """Options that are left out are not passed on, so the library's defaults are the only ones."""
    parser = commands.add_parser(name, help=about, description=about, argument_default=argparse.SUPPRESS)
    parser.set_defaults(call=call, show=show)
    if run:
        parser.add_argument("run", metavar="RUN", help="a run folder or a checkpoint")
    parser.add_argument("--env", help="a Gymnasium id, to replace the one that the data names")
    parser.add_argument("--json", action="store_true", default=False, help="print the result as JSON")
    return parser


def _info(sources: list[str], env: str | None = None) -> dict[str, Any]:
    return lit_qd.load_dataset(sources, env).info()


def _record(**options: Any) -> dict[str, Any]:
    path = lit_qd.record(**options)
    return {"path": str(path)} | lit_qd.load_dataset(path, options.get("env")).info()


def _report(**options: Any) -> dict[str, Any]:
    return {"report": str(lit_qd.report(**options))}


def _library(name: str) -> Callable[..., Any]:
    return lambda **options: getattr(lit_qd, name)(**options)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="lit-qd", description=lit_qd.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("fit", help="train a learner; for example, fit --config configs/walker_me.yaml")

    evaluate = _command(commands, "evaluate", "measure returns and diversity", _library("evaluate"), tables.evaluation)
    evaluate.add_argument("--episodes", type=int, help="for each agent (default: 10)")
    evaluate.add_argument("--seed", type=int, help="the first reset seed (default: 0)")
    evaluate.add_argument("--bandwidth", type=float, help="of the diversity kernel (default: 1)")

    render = _command(commands, "render", "film all agents side by side", _library("render"), tables.paths)
    render.add_argument("-o", "--output", help="an .mp4 or .gif file (default: RUN/rollouts.mp4)")
    render.add_argument("--steps", type=int, help="the most steps to show (default: 500)")
    render.add_argument("--size", type=int, help="pixels for each agent (default: 256)")
    render.add_argument("--seed", type=int, help="the reset seed (default: 0)")

    report = _command(commands, "report", "write one self-contained HTML page", _report, tables.paths)
    report.add_argument("-o", "--output", help="the page (default: RUN/report.html)")
    report.add_argument("--episodes", type=int, help="for each agent (default: 10)")

    datasets = commands.add_parser("dataset", help="describe or record a dataset")
    actions = datasets.add_subparsers(required=True, metavar="ACTION")
    info = _command(actions, "info", "print steps, episodes, spaces and returns", _info, tables.dataset, run=False)
    info.add_argument("sources", nargs="+", metavar="SOURCE", help="dataset ids or paths, read as one")

    record = _command(actions, "record", "record a Minari dataset from a run's agents", _record, tables.dataset)
    record.add_argument("-o", "--output", required=True, help="a Minari id such as mine/walker-v0, or a path")
    record.add_argument("--steps", type=int, help="at least this many, in whole episodes (default: 100000)")
    record.add_argument("--seed", type=int, help="fixes start states and sampled actions (default: 0)")
    record.add_argument("--deterministic", action="store_true", help="do not sample actions")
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
        print((to_json if as_json else show)(call(**options)))
    except (InputError, Diverged, OSError) as error:
        print("lit-qd: error:", " ".join(str(error).split()), file=sys.stderr)
        raise SystemExit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
