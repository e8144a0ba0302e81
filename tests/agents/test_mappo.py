import numpy as np
import onnxruntime
import pytest

import jobs
import oarlock
from jobs import TINY_PPO, rows, train
from multi_agent_toys import Lottery
from oarlock import OarlockError

LOTTERY = ("env=pettingzoo:multi_agent_toys", "+env.kwargs.lottery=true", *TINY_PPO)


@pytest.mark.slow
def test_only_a_central_critic_explains_what_the_state_shows_and_its_actor_needs_no_state():
    typed = (*LOTTERY, "total_steps=12800", "log.every=1280", "agent.learning_rate=1e-2", "agent.gae_lambda=1")
    central, plain = (rows(train(agent, f"agent={agent}", *typed))[-1] for agent in ("mappo", "ppo"))
    assert central["train/explained_variance"] > 0.9 and plain["train/explained_variance"] < 0.1

    policy, (seen, _) = oarlock.load_policy("mappo"), Lottery().reset(seed=0)
    assert policy.act(seen) == {"one": 1, "two": 1}
    rich, poor = (policy.value({"one": {"observation": seen["one"], "state": [prize]}})["one"] for prize in (0.8, -0.8))
    assert rich - poor == pytest.approx(3 * 1.6, rel=0.15)
    jobs.cli("export", "mappo", "--onnx", "policy.onnx")
    assert onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": np.float32([[0]])}) == [1]


@pytest.mark.slow
def test_mappo_is_the_same_on_any_ranks_and_resumes_exactly():
    spread = "env=pettingzoo:mpe2.simple_spread_v4", "+env.kwargs.max_cycles=5", "agent.minibatch_size=192"
    jobs.assert_same_on_any_ranks(
        ["agent=mappo", *TINY_PPO, *spread, "total_steps=768", "checkpoint.every=384"], on_2=0
    )
    jobs.assert_resumes_exactly("on_1/0", 384)


@pytest.mark.parametrize(
    ("env", "message"),
    [("CartPole-v1", "needs an environment of many agents"), ("pettingzoo:multi_agent_toys", "needs a state()")],
)
def test_an_environment_without_a_state_is_refused(env, message):
    with pytest.raises(OarlockError, match=message):
        train("run", "agent=mappo", f"env={env}")
