"""The user's own parts that the runs of this release name. Like those runs, this file never changes."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from oarlock.extend import Actor, Adam, Context, Progress, Rollout, RunView, State, Value, gae, mean_gradients


class Dot(gymnasium.Env):
    """A dot moves along the middle row of a picture, and earns 1 in the last column."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    action_space = spaces.Discrete(2)

    def __init__(self, side=5, render_mode=None):
        self.side, self.render_mode = side, render_mode
        self.observation_space = spaces.Box(0, 255, (side, side, 1), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at = int(self.np_random.integers(self.side - 1))
        return self.picture(), {}

    def step(self, action):
        self.at = max(0, self.at + 2 * int(action) - 1)
        won = self.at == self.side - 1
        return self.picture(), float(won), won, False, {"is_success": won, "at": self.at}

    def picture(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[self.side // 2, self.at] = 255
        return picture

    def render(self):
        return self.picture().repeat(3, axis=-1)


class Reach(gymnasium.Env):
    """A point on a line earns 0 near its goal and -1 elsewhere."""

    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(-1, 1, (1,)))
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        self.at = np.clip(self.at + 0.3 * action, -1, 1)
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0, "effort": abs(action)}

    def observe(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (abs(achieved - desired)[..., 0] > 0.2)


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


gymnasium.register("Dot-v0", Dot, max_episode_steps=6)
gymnasium.register("Reach-v0", Reach, max_episode_steps=7)


class Narrow(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width)(x))


class Counting:
    """A hook that uses each documented member of RunView and Progress."""

    def __init__(self, run: RunView, every: int):
        self.run, self.every, self.calls = run, every, 0

    def due(self, progress: Progress):
        return progress.passed(self.every) or progress.done

    def __call__(self, progress: Progress):
        comm = self.run.comm
        assert comm.gather(comm.rank) == list(range(comm.size)) and comm.host_sum([1])[0] == comm.size
        assert self.run.dir.is_dir() and self.run.agent.grad_steps > 0
        self.calls += 1
        self.run.log({"calls": self.calls, "fraction": progress.fraction, "step": progress.timesteps})

    def state(self):
        return State({"calls": self.calls}, [])

    def restore(self, state):
        self.calls = state.shared["calls"]

    def close(self):
        (self.run.dir / "closed").touch()


class LastStep:
    """A log sink."""

    def __init__(self, run_dir, name):
        self.path = run_dir / name

    def write(self, row):
        self.path.write_text(str(row["timesteps"]))

    def close(self):
        pass


@dataclass(frozen=True)
class Policy:
    actor: Actor

    def initial_carry(self, n):
        return ()

    def act(self, params, carry, obs, first, keys, greedy):
        distribution = self.actor.apply(params["actor"], obs)
        action = distribution.mode() if greedy else distribution.sample(keys)
        return action, carry, {"log_prob": distribution.log_prob(action)}


@dataclass(frozen=True)
class Own:
    """An actor-critic that uses each documented member of an agent. It pauses once in each turn."""

    rollout_steps: int
    learning_rate: float
    network: nn.Module

    def learner(self, context: Context):
        return Learner(self, context)


class Learner:
    def __init__(self, settings: Own, context: Context):
        self.settings, self.comm, self.seed = settings, context.comm, context.seed
        self.steps_per_turn, self.grad_steps, self.info_fields = settings.rollout_steps, 0, {"at": ()}
        self.policy = Policy(Actor(settings.network.clone(), context.task.actions.shape))
        self.critic, self.is_behind = Value(settings.network.clone()), False
        example = context.task.observations.zeros(1)
        self.params = context.fresh_weights(
            lambda key: {"actor": self.policy.actor.init(key, example), "critic": self.critic.init(key, example)}
        )
        self.adam = Adam(epsilon=1e-5, max_grad_norm=0.5, weight_decay=0.0)
        self.moments = self.adam.init(self.params)
        self.compiled_update = jax.jit(self.update)

    def policy_params(self, progress):
        return self.params

    def learn(self, rollout: Rollout, progress: Progress):
        assert rollout.first.shape == rollout.info["at"].shape == rollout.extras["log_prob"].shape
        assert rollout.carry == ()
        self.params, self.moments, metrics = self.compiled_update(self.params, self.moments, rollout)
        self.grad_steps, self.is_behind = self.grad_steps + 1, True
        return metrics

    def catch_up(self, progress):
        self.is_behind = False
        return {"test/seed": self.seed}

    def update(self, params: Any, moments: Any, rollout: Rollout):
        value, next_value = (self.critic.apply(params["critic"], obs) for obs in (rollout.obs, rollout.next_obs))
        advantage = gae(rollout.reward, value, next_value, rollout.terminated, rollout.truncated, 0.9, 0.8)

        def loss(trained):
            log_prob = self.policy.actor.apply(trained["all"]["actor"], rollout.obs).log_prob(rollout.action)
            error = self.critic.apply(trained["all"]["critic"], rollout.obs) - advantage - value
            total = (error**2 - log_prob * advantage).ravel()
            return total, {"loss": total}

        gradients, metrics = mean_gradients(self.comm, loss, {"all": params}, rollout.valid.ravel())
        params, moments, norm = self.adam.step(params, moments, gradients["all"], self.settings.learning_rate)
        return params, moments, metrics | {"grad_norm": norm}

    def clips(self):
        return {"grey": np.full((3, 8, 8, 3), 128, np.uint8)}

    def weights(self):
        return dict(self.params)

    def load_weights(self, weights):
        self.params = self.params | weights

    def state(self):
        return State({name: getattr(self, name) for name in ("params", "moments", "grad_steps", "is_behind")}, [])

    def restore(self, state):
        vars(self).update(state.shared)
