"""`lit-qd fit`, on LightningCLI."""

import os
import pkgutil
import warnings
from typing import Any, NoReturn

import jsonargparse
import yaml
from lightning.pytorch import seed_everything
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import lit_qd
from lit_qd.cli import tables
from lit_qd.cli.configs import LEARNERS, Arguments, prepare
from lit_qd.errors import Diverged, InputError, require_range
from lit_qd.files import to_json
from lit_qd.training.data.offline import OfflineData
from lit_qd.training.data.online import OnlineData
from lit_qd.training.learner import Learner
from lit_qd.training.trainer import Trainer

_ABOUT = (
    f"Train a learner. --model takes {', '.join(LEARNERS)}, or the import path of a Learner of your own; "
    "--model.help=NAME lists its settings. --ckpt_path=RUN resumes a run with its own settings, "
    "which other options override."
)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See lit-qd fit --help.") from ex


class _CLI(LightningCLI):
    trainer: Trainer

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--report", type=bool, default=False, help="End by writing the run's report.html.")
        parser.add_argument("--json", action="store_true", help="Print results.json instead of a table.")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # The parser buries a constructor's own message in a longer one.
            raise (error.__cause__ if isinstance(error.__cause__, InputError) else error) from None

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
    try:
        found: Any = pkgutil.resolve_name(name) if "." in name else None
    except (ImportError, AttributeError, ValueError):
        found = None
    if not (isinstance(found, type) and issubclass(found, Learner)):
        raise InputError(f"There is no learner {name!r}. Choose from {', '.join(LEARNERS)}, or give an import path.")
    return found


def parse(arguments: Arguments) -> _CLI:
    """Build the learner, its data and the trainer. No dataset is read yet."""
    learner = find_learner(arguments.learner)
    for name in LEARNERS:
        getattr(lit_qd, name)  # Imported, so that the parser knows them by their short names.
    # Lets `${...}` refer across files, and to values given on the command line.
    jsonargparse.set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
        warnings.filterwarnings("ignore", module="jsonargparse|lightning.pytorch.cli", category=DeprecationWarning)
        cli = _CLI(
            Learner,
            OnlineData if learner.online else OfflineData,
            trainer_class=Trainer,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": "lit-qd fit", "description": _ABOUT, "parser_mode": "omegaconf+"},
            args=arguments.command_line(f"{learner.__module__}.{learner.__qualname__}"),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )
        cli.trainer.other_settings = yaml.safe_load(cli.parser.dump(cli.config, skip_default=True)).get("trainer", {})
    return cli


def fit(args: list[str]) -> None:
    arguments = prepare(args)
    cli = parse(arguments)
    trainer = cli.trainer
    trainer.fit(cli.model, cli.datamodule, arguments.ckpt_path)

    if not trainer.is_global_zero:
        return
    results = trainer.results
    made = {"run": str(trainer.run_dir)}
    if cli.config["report"]:
        data = cli.datamodule
        made["report"] = str(lit_qd.report(trainer.run_dir, episodes=data.eval_episodes, env=data.env))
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
