import pytest
import torch

import lit_qd
from lit_qd.datasets.replay import Replay
from lit_qd.types import Spaces
from tests.helpers import NAMED_SLIDER, SLIDER, train


def test_sac_learns_and_records_three_datasets(tmp_path):
    sac = lit_qd.SAC(hidden_size=32, learning_rate=3e-3, gamma=0.8, tau=0.05, record_steps=400)
    data = lit_qd.OnlineData(SLIDER, num_envs=2, random_steps=200, batch_size=64)
    results = train(sac, data, tmp_path, 800, val_check_interval=20).results
    assert results["mean_return"] > 37  # The best possible is about 39.
    assert sac.sampler.replay.size == 200 + 2 * 800

    medium, expert, replay = (lit_qd.load_dataset(path) for path in results["datasets"].values())
    assert len(medium) == len(expert) == 400
    assert expert.references.low < medium.episode_returns.mean() < expert.episode_returns.mean() - 3
    evaluations = results["history"]["evaluation"]
    assert expert.references.high == max(evaluation["mean_return"] for evaluation in evaluations)
    halfway = next(each for each in evaluations if expert.references.score(each["mean_return"]) >= 50)
    assert len(replay) == 200 + 2 * halfway["updates"]
    # The dynamics hold on every row, so no episode is joined to another.
    torch.testing.assert_close(replay.next_obs, 0.8 * replay.obs + (replay.action / 50 - 1) / 2)


def test_named_observations_train_and_act_in_any_key_order(tmp_path):
    data = lit_qd.OnlineData(NAMED_SLIDER, random_steps=20)
    population = lit_qd.load_population(train(lit_qd.SAC(hidden_size=8, record_steps=0), data, tmp_path, 5).run_dir)
    b, z = torch.randn(2, 4, 1)
    assert torch.equal(population.act({"z": z, "a": {"b": b}}), population.act(torch.cat([b, z], -1)))
    with pytest.raises(lit_qd.InputError, match="lacks its part 'a/b'"):
        population.act({"z": z})


def test_batches_come_from_the_latest_steps_only():
    replay = Replay(Spaces(1, [0.0], [1.0]), 1)
    for step in range(50):
        replay.add(torch.full((1, 6), float(step)).numpy())
    assert replay.sample(500, 10).reward.unique().tolist() == list(range(40, 50))
