"""Discrete, Tuple and MultiDiscrete spaces, in live environments and in Minari datasets."""

import itertools

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import lit_qd
from lit_qd.envs.parts import Parts
from lit_qd.envs.spaces import describe
from lit_qd.envs.task import Task
from lit_qd.errors import InputError
from lit_qd.rollouts.playing import run_episodes
from tests.helpers import assert_identical, tiny, train

BOX = spaces.Box(-1, 1, (2,))
DISCRETE = st.one_of(
    st.builds(lambda n, start: spaces.Discrete(n, start=start), st.integers(1, 3), st.integers(-2, 2)),
    st.builds(lambda n, start: spaces.MultiDiscrete([n, 2], start=[1, start]), st.integers(1, 3), st.integers(-2, 2)),
    st.just(spaces.MultiBinary(2)),
)
BOXES = st.sampled_from([(), (3,), (2, 3)]).map(lambda shape: spaces.Box(-1, 1, shape))


def nested(leaves):
    def containers(inner):
        named = st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(lambda x: spaces.Dict([*x.items()]))
        return st.lists(inner, min_size=1).map(spaces.Tuple) | named

    return st.recursive(leaves, containers, max_leaves=4)


def samples(space, count=5):
    stacked = gym.vector.utils.create_empty_array(space, count)
    space.seed(0)
    return gym.vector.utils.concatenate(space, [space.sample() for _ in range(count)], stacked)


@given(nested(DISCRETE | BOXES))
def test_observations_come_back_from_their_vectors(space):
    values, parts = samples(space), Parts(space, "it")
    vectors = parts.vectors(values, 5)
    assert vectors.shape == (5, spaces.flatdim(space)) == (5, describe(space, BOX, "it").obs_size)
    np.testing.assert_equal(parts.from_vectors(vectors), values)


@pytest.mark.filterwarnings("ignore:.*Casting input")
@given(nested(DISCRETE) | nested(BOXES))
def test_actions_come_back_from_their_flat_form(space):
    values, parts = samples(space), Parts(space, "it")
    flat = parts.actions(values, 5)
    np.testing.assert_equal(parts.from_actions(flat), values)
    assert parts.from_actions(flat[0]) in space


class Lift(gym.Env):
    """It shows its floor, and the last action."""

    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 5])
    observation_space = spaces.Tuple([spaces.Discrete(4, start=1), spaces.Dict(pressed=action_space, noise=BOX)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.floor = 1
        return self.observe(np.array([0, 5])), {}

    def step(self, action):
        assert action in Lift.action_space
        self.floor = int(np.clip(self.floor + action[0], 1, 4))
        return self.observe(action), float(action[1]), False, False, {}

    def observe(self, action):
        return self.floor, {"pressed": action, "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32)}


LIFT = "Lift-v0"
gym.register(LIFT, Lift, max_episode_steps=6)


def test_a_joint_choice_counts_through_the_codes_with_the_last_fastest():
    described = Task(LIFT).inspect()[0]
    assert (described.action_choices, described.choice_values) == (6, [[-1, 0, 1], [5, 6]])
    assert described.obs_parts == {"0": 4, "1/noise": 2, "1/pressed": 5}
    choices = iter(range(6))
    (episode,) = run_episodes(Task(LIFT), [0], lambda _: np.array([next(choices)]))
    expected = [[*np.eye(3)[move], *np.eye(2)[door]] for move, door in itertools.product(range(3), range(2))]
    assert episode.obs[1:, 6:].tolist() == expected and episode.reward.tolist() == [5, 6] * 3
    assert episode.obs[:, :4].argmax(1).tolist() == [0, 0, 0, 0, 0, 1, 2]


def test_choices_that_start_elsewhere_are_stepped_in_their_own_codes():
    class Shifted(Lift):
        action_space = spaces.Discrete(3, start=-1)

        def step(self, action):
            return super().step(np.array([action, 5]))

    dataset = lit_qd.load_dataset(lit_qd.record("random", "shifted", 60, env=lambda: Shifted()), lambda: Shifted())
    assert dataset.spaces.choice_values == [[-1, 0, 1]]
    assert dataset.action.tolist() == dataset.next_obs[:, 6:9].argmax(1).tolist()


def test_a_recording_holds_the_environments_own_values(cli):
    lit_qd.record("random", "mine/lift-v0", 60, env=LIFT)
    theirs, ours = minari.load_dataset("mine/lift-v0")[0], lit_qd.load_dataset("mine/lift-v0")
    assert (theirs.actions == theirs.observations[1]["pressed"][1:]).all() and theirs.observations[0][0] == 1
    assert ours.action[:6].tolist() == (2 * (theirs.actions[:, 0] + 1) + theirs.actions[:, 1] - 5).tolist()
    assert_identical(lit_qd.load_dataset(lit_qd.convert("mine/lift-v0", "copy")).transitions, ours.transitions)


def test_agents_are_trained_played_and_asked_in_the_environments_own_terms(tmp_path):
    data = lit_qd.OfflineData(lit_qd.record("random", "lift", 120, env=LIFT), eval_episodes=1)
    run = train(tiny("DiscreteUB"), data, tmp_path, 3)
    assert 30 <= run.results["mean_return"] <= 36
    floor, rest = Lift().reset(seed=0)[0]
    obs = {"0": [floor], "1": {key: part[None] for key, part in rest.items()}}
    population = lit_qd.load_population(run.run_dir)
    flat = Parts(Lift.observation_space, "it").vectors((floor, rest), 1)
    assert population.act(obs).tolist() == population.act(flat).tolist()
    assert population.act(obs)[0, 0].numpy() in Lift.action_space


@pytest.mark.parametrize(
    ("observed", "action", "reason"),
    [
        (BOX, spaces.MultiDiscrete([10] * 30), "over 10,000 combinations"),
        (spaces.Discrete(10**12), BOX, "cannot be one-hot"),
        (BOX, spaces.Tuple([BOX, spaces.Discrete(2)]), "but not both"),
        (spaces.Dict(mission=spaces.Text(5)), BOX, "observes Text"),
    ],
)
def test_other_spaces_are_refused(observed, action, reason):
    with pytest.raises(InputError, match=reason):
        describe(observed, action, "it")


def test_a_value_outside_its_space_is_named():
    with pytest.raises(InputError, match="it has the value 0, which Discrete"):
        Parts(spaces.Discrete(2, start=1), "it").vectors([1, 0], 2)
