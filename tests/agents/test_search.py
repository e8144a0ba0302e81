import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jobs
from jobs import TINY_PPO, cli, rows, train
from oarlock import OarlockError
from oarlock.agents.tree_search import TreeSearch
from oarlock.core import seeds
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.core.types import SIMULATOR, Rollout
from oarlock.entry.config.loading import load_config
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.learners.on_policy.advice import imitation_loss
from oarlock.maths.distributions import Categoricals
from oarlock.maths.normalizers import no_moments, spread
from oarlock.ranks.solo import Solo

PUZZLE = (*TINY_PPO, "env=puzzle:Sliding", "env.backend=jax", "+env.kwargs={scramble:2,max_steps_in_episode:2}")
PUZZLE += ("agent.gamma=0.9", "agent.normalize_observations=false", "video.enabled=false")


@pytest.mark.slow
def test_imitating_the_search_is_enough_to_learn_on_any_ranks_and_resumes_exactly():
    # At this weight, PPO's own loss hardly counts.
    settings = [
        "agent=ppo_search",
        *PUZZLE,
        "agent.simulations=8",
        "agent.search_action_weight=100",
        "agent.learning_rate=0.01",
    ]
    jobs.assert_same_on_any_ranks([*settings, "total_steps=512", "log.every=128", "checkpoint.every=384"], on_2=0)
    first, *_, last = rows("on_1/0")
    assert first["train/reward_mean"] < 0.5 and last["train/reward_mean"] > 0.7
    jobs.assert_resumes_exactly("on_1/0", 384)


@pytest.mark.slow
def test_search_in_evaluation_alone_solves_what_an_untrained_policy_cannot():
    run = train("run", *PUZZLE, "agent.learning_rate=0", "total_steps=1", "eval.episodes=16", "eval.search=24")
    assert rows(run)[-1]["reward"] == 1 > json.loads(cli("eval", run, "--json"))["reward_mean"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (("agent=ppo_search", "env=CartPole-v1"), "which needs env.backend=jax"),
        (("agent=ppo_search", "env=jax_toys:Counter", "env.backend=jax"), "a tree branches on Discrete actions"),
        ((*PUZZLE, "agent.memory=gru", "eval.search=4"), "without a memory"),
    ],
)
def test_what_cannot_be_searched_is_refused_with_the_reason(settings, reason):
    with pytest.raises(OarlockError, match=f"cannot be searched.*{reason}"):
        train("run", *TINY_PPO, *settings)


def needle_search(simulations, explores, reward_scale):
    """64 searches, by a policy whose lowest prior is on the one action that earns anything."""
    words = ["env.backend=jax", *TINY_PPO]
    task = jobs.task("jax_toys:Needle", *words)
    learner = build_algorithm(load_config(words, 1)["agent"]).learner(Context(Solo(), Slots(8), task, 0, 8, 2**30))
    weights = jax.device_get(learner.weights()) | {"reward_scale": reward_scale}
    weights["actor"]["params"]["head"]["bias"] = -0.01 * np.arange(20, dtype="f4")
    keys, state = seeds.as_keys(seeds.key_data(0, "test", np.arange(64))), {"time": np.zeros(64, "i4")}
    search = TreeSearch(learner.policy, task, simulations, 0.9)
    return jax.jit(lambda: search(weights, state, task.observations.zeros(64), keys, explores))()


@pytest.mark.slow
@pytest.mark.parametrize("explores", [True, False])
def test_in_training_the_actions_with_the_lowest_priors_are_tried_too(explores):
    found = np.mean(needle_search(16, explores, no_moments(())).action == 19)
    assert 0.6 < found < 0.95 if explores else found == 0  # 16 of the 20 are tried


@pytest.mark.slow
def test_before_the_first_reward_the_searchs_values_are_on_the_critics_scale():
    scale = {"count": np.array(128.0), "mean": np.array(0.0), "variance": np.array(0.0)}
    assert 5 < (needle_search(16, True, scale).value / spread(scale)).max() <= 10  # the limit of a scaled reward


def test_the_searchs_weights_price_its_actions_and_its_values():
    weights = ("agent.search_action_weight=2", "agent.search_value_weight=3", "agent.simulations=2")
    adviser = jobs.learner("agent=ppo_search", *PUZZLE, *weights, env="puzzle:Sliding").advisers["search"]
    adviser._compiled = lambda *_: (Categoricals(np.log([[[0.5, 0.5]]] * 8)), np.full(8, 4.0))
    rollout = Rollout(*[np.zeros((1, 8))] * len(Rollout._fields))._replace(info={SIMULATOR: ()})
    batch = SimpleNamespace(advice={"search": adviser.advise(rollout, {}, Progress(1, 1))})
    outputs = SimpleNamespace(distribution=Categoricals(np.log([[[0.2, 0.8]]] * 8)), value=np.full(8, 2.0))
    assert imitation_loss({}, outputs, batch).value[0] == pytest.approx(2 * -np.log(0.4) + 3 * (4 - 2) ** 2)
