"""Run under torchrun: trains every offline learner in two processes, and saves what each process ends with."""

import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import LambdaCallback

import lit_qd
from lit_qd.cli.configs import LEARNERS
from tests.helpers import tiny, tiny_data, train

source, root, rank = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
ended = {}


def fit(name, steps, seed=0, **settings):
    torch.manual_seed(seed + rank)  # Whatever each process starts with, the first one's weights count.
    learner = tiny(name)
    data, drawn = tiny_data(learner, source), []
    settings["callbacks"] = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: drawn.append(batch))
    trainer = train(learner, data, root / name, steps, seed, devices=2, strategy="ddp", log_every_n_steps=1, **settings)
    return trainer, {
        "state": learner.state_dict(),
        "batches": [tuple(batch) for batch in drawn],
        "results": trainer.results,
    }


for name in (name for name in LEARNERS if not getattr(lit_qd, name).online):
    ended[name] = fit(name, 36)[1]
    ended[name]["resumed"] = fit(name, 36, 9, ckpt_path=fit(name, 33)[0].run_dir)[1]["state"]
ended["compiled"] = fit("IQL", 36, compile=True)[1]
stock = tiny("UB")
options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "default_root_dir": root / "stock"}
lightning.Trainer(max_steps=5, enable_progress_bar=False, **options).fit(stock, tiny_data(stock, source))
ended["stock"] = stock.state_dict()
torch.save(ended, root / f"rank{rank}.pt")
