"""`lit-qd fit`, on LightningCLI."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import jsonargparse
import yaml
from lightning.pytorch import seed_everything
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from omegaconf.errors import OmegaConfBaseException

import lit_qd
from lit_qd.cli import tables
from lit_qd.cli.configs import LEARNERS, Arguments, prepare
from lit_qd.cli.resumed import Group
from lit_qd.errors import Diverged, InputError, require_range
from lit_qd.files import to_json
from lit_qd.imports import import_named
from lit_qd.training.data.module import DataModule
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.online import OnlineData
from lit_qd.training.learner import Learner
from lit_qd.training.resume import require_same_learner, size_for
from lit_qd.training.settings import escaped
from lit_qd.training.trainer import Trainer

_ABOUT = (
    f"Train a learner. --model takes {', '.join(LEARNERS)}, or the import path of a Learner of your own; "
    "--model.help=NAME lists its settings. --ckpt_path=RUN resumes a run with its own settings, "
    "which other options override. --from=RUN starts a new run from its weights, with other logs or more agents."
)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See lit-qd fit --help.") from ex


class _CLI(LightningCLI):
    """`stored` settings go straight to the constructors, over what was parsed."""

    trainer: Trainer

    def __init__(self, *args: Any, stored: dict[Group, dict[str, Any]], **kwargs: Any) -> None:
        self.stored = stored
        super().__init__(*args, **kwargs)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--report", type=bool, default=False, help="End by writing the run's report.html.")
        parser.add_argument("--json", action="store_true", help="Print results.json instead of a table.")

    def instantiate_classes(self) -> None:
        def with_stored(group: Group) -> Callable[..., Any]:
            return lambda kind, *args, **parsed: kind(*args, **parsed | self.stored.get(group, {}))

        instantiators: Any = [(with_stored("model"), Learner, True), (with_stored("data"), DataModule, True)]
        try:
            made = self.parser.instantiate(self.config, instantiators=instantiators)
        except ValueError as error:  # The parser buries a constructor's own message in a longer one.
            raise (error.__cause__ if isinstance(error.__cause__, InputError) else error) from None
        self.model, self.datamodule = made["model"], made["data"]
        self.trainer = with_stored("trainer")(Trainer, **made["trainer"])

    def settings(self, skip_default: bool) -> dict[str, Any]:
        """Everything in force, as plain data."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_default=skip_default))
        for group, stored in self.stored.items():
            section = config.setdefault(group, {})
            (section.setdefault("init_args", {}) if group == "model" else section).update(stored)
        return config

    def _set_seed(self) -> None:
        """As Lightning's, without its notice. A seed is drawn unless one is given, and the run records it."""
        seed = self.config["seed_everything"]
        if seed is not False:
            seed = int.from_bytes(os.urandom(4)) if seed is True else seed
            require_range(0, 2**32 - 1, seed_everything=seed)
            seed_everything(seed, verbose=False)


def find_learner(name: str) -> type[Learner]:
    if known := [learner for learner in LEARNERS if learner.lower() == name.lower()]:
        return getattr(lit_qd, known[0])
    found = import_named(name) if "." in name else None
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"There is no learner {name!r}. Choose from {', '.join(LEARNERS)}, or give an import path.")
    return found


def parse(arguments: Arguments) -> _CLI:
    """Build the learner, its data and the trainer. No dataset is read yet."""
    resumed, name = arguments.resumed, arguments.learner or arguments.default_learner
    if not arguments.learner and name not in LEARNERS:
        raise InputError(f"The checkpoint names the learner {name[:80]}. If you trust it, pass it as --model.")
    learner = find_learner(name)
    data = OnlineData if learner.online else OfflineData
    if not resumed:
        return _parse(arguments, learner, data, {}, {})
    require_same_learner(resumed.checkpoint, learner)
    stored = resumed.settings(learner, data, arguments.given)
    # The parser sees the numbers, so that `${...}` can refer to them, and a stand-in for what it requires.
    first: dict[str, Any] = {
        group: {key: value for key, value in settings.items() if isinstance(value, int | float)}
        for group, settings in stored.items()
    }
    first["data"].setdefault("env" if learner.online else "sources", "stored")
    first |= {"model": {"init_args": first["model"]}, "seed_everything": resumed.seed}
    with resumed.checkpoint.decoding():
        cli = _parse(arguments, learner, data, first, stored)
    assert isinstance(cli.model, Learner)
    if resumed.anew:
        cli.model.start_from(resumed.checkpoint)
        return cli
    if (seed := cli.config["seed_everything"]) is True or seed != resumed.seed:
        raise InputError(
            f"A resumed run goes on with the random streams of its own seed, {resumed.seed}, so "
            f"seed_everything={seed} would have no effect. Leave it out, or start a new run."
        )
    size_for(resumed.checkpoint, cli.model)
    return cli


def _parse(
    arguments: Arguments, learner: type[Learner], data: type, first: dict[str, Any], stored: dict[Group, dict[str, Any]]
) -> _CLI:
    for name in LEARNERS:
        getattr(lit_qd, name)  # Imported, so that the parser knows them by their short names.
    # Lets `${...}` refer across files, and to values given on the command line.
    jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
    with warnings.catch_warnings(), _refusing_bad_references():
        warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
        warnings.filterwarnings("ignore", module="jsonargparse|lightning.pytorch.cli", category=DeprecationWarning)
        cli = _CLI(
            Learner,
            data,
            stored=stored,
            trainer_class=Trainer,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={
                "prog": "lit-qd fit",
                "description": _ABOUT,
                "parser_mode": "omegaconf+",
                "allow_abbrev": False,
            },
            args=arguments.command_line(f"{learner.__module__}.{learner.__qualname__}", first),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        cli.trainer.directory.other_settings = cli.settings(skip_default=True).get("trainer", {})
    cli.trainer.signals.in_python = False
    return cli


@contextmanager
def _refusing_bad_references() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise InputError(
            f"A setting's ${{...}} cannot be resolved ({str(error).splitlines()[0]}). "
            "Write it as ${trainer.max_steps}, or as \\${ where it is text."
        ) from error


def fit(args: list[str]) -> None:
    if "--print_config" in args and any(arg.startswith(("--ckpt_path", "--from")) for arg in args):
        # The parser knows only a part.
        config = parse(prepare([arg for arg in args if arg != "--print_config"])).settings(skip_default=False)
        print(yaml.safe_dump(escaped(config), sort_keys=False), end="")
        return
    cli = parse(arguments := prepare(args))
    trainer, ckpt_path = (
        cli.trainer,
        arguments.resumed.path if arguments.resumed and not arguments.resumed.anew else None,
    )
    del arguments  # It holds a whole checkpoint.
    trainer.fit(cli.model, cli.datamodule, ckpt_path)

    if not trainer.is_global_zero:
        return
    results = trainer.results
    made = {"run": "none is kept on fast_dev_run" if trainer.fast_dev_run else str(trainer.run_dir)}
    if cli.config["report"] and not trainer.fast_dev_run:
        data, device = cli.datamodule, trainer.strategy.root_device.type
        report = lit_qd.report(trainer.run_dir, episodes=data.eval_episodes, env=data.env, accelerator=device)
        made["report"] = str(report)
    if cli.config["json"]:
        print(to_json(made | results))
    else:
        print(f"\n{tables.evaluation(results)}\n\n{tables.paths(made | results.get('datasets', {}))}")
    if results["status"] == "diverged":
        raise Diverged(
            "The critics diverged: Q-values lie far outside the range that rewards allow, so do not trust these "
            "policies. With UB, try more critics (--model.num_critics) or a higher --model.critic_diversity_weight; "
            "with TD3 on narrow data, --model.cloning_weight=0.4."
        )
