import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import jobs
import oarlock
from jobs import TINY_OFF_POLICY, TINY_PPO, cli, train

NORMALIZED = (*TINY_OFF_POLICY, "agent.normalize_observations=true")
CASES = {
    "ppo, discrete, nested": (("toys:Guess-v0", "+env.kwargs.actions=grid"), TINY_PPO),
    "ppo, discrete, convolutions": (("toys:Spot-v0",), (*TINY_PPO, "agent.encoder=impala", "agent.epochs=1")),
    "ppo, continuous": (("Pendulum-v1",), (*TINY_PPO, "agent.network.kind=simba")),
    "sac, nested": (("toys:Guess-v0", "+env.kwargs.actions=matrix"), ("agent=sac", *NORMALIZED)),
    "sac, held noise": (("Pendulum-v1",), ("agent=sac", *NORMALIZED, *jobs.NEWER_PARTS, "agent.network.kind=sphere")),
    "ddpg, goals": (("toys:Line-v0",), ("agent=ddpg", *NORMALIZED, "agent.raw_observation_clip=200")),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_the_saved_policy_does(case):
    (name, *kwargs), settings = CASES[case]
    train("run", f"env={name}", *kwargs, *settings, "total_steps=128", "agent.learning_rate=0.01")
    assert cli("export", "run", "--onnx", "policy.onnx") == "run is exported to policy.onnx\n"
    env, policy, session = (
        jobs.task(name, *kwargs).make(),
        oarlock.load_policy("run"),
        onnxruntime.InferenceSession("policy.onnx"),
    )
    observations = [env.reset(seed=seed)[0] for seed in range(30)]

    def batch(port):
        values = observations
        for key in port.name.split(".")[1:]:
            values = [value[int(key) if key.isdigit() else key] for value in values]
        return np.array(values, port.type[7:-1].replace("float", "float32"))

    (actions,) = session.run(["action"], {port.name: batch(port) for port in session.get_inputs()})
    expected = np.array([policy.act(observation) for observation in observations])
    np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-5)
    assert actions.shape == expected.shape and actions.dtype == ("int64" if "discrete" in case else "float32")


@pytest.mark.slow
def test_export_uses_the_cpu_where_jax_is_told_to_use_only_a_gpu(monkeypatch):
    train("run", "env=CartPole-v1", *jobs.TINY_PPO, "total_steps=128")
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    subprocess.run([Path(sys.executable).with_name("oarlock"), "export", "run", "--onnx", "policy.onnx"], check=True)
    assert onnxruntime.InferenceSession("policy.onnx").get_inputs()
