"""All ranks make the same collectives in the same order, however unequal their shares, or the job says that not."""

import os
import random
import shutil
import sys
import zlib

import jax
import numpy as np
import pytest

import jobs
from jobs import TINY_DIAMOND, TINY_OFF_POLICY, TINY_PPO
from oarlock.core.progress import Progress
from oarlock.core.slots import Slots
from oarlock.core.types import SIMULATOR, Rollout
from oarlock.entry.config.loading import load_config
from oarlock.learners.algorithm import build_algorithm
from oarlock.learners.context import Context
from oarlock.ranks.ordering import OrderedSum

RECURRENT = ("agent=ppo_lstm", *TINY_PPO, "env=CartPole-v1", "agent.memory_size=8", "agent.segment_steps=4")
LEARNING = (*TINY_OFF_POLICY, "agent.warmup_steps=0", "agent.updates_per_step=0.4")
OPTIONS = {
    "ppo": TINY_PPO,
    "ppo, stopping early": (*TINY_PPO, "agent.target_kl=0.01", "agent.recompute_advantages=true"),
    "ppo, in pieces": (*TINY_PPO, "agent.gradient_accumulation=2", "+agent.critic.optimizer=sgd", "agent.l2=0.1"),
    "ppo, images on the host": (*TINY_PPO, "env=toys:Spot-v0", "agent.rollouts_on_host=true"),
    "ppo, many agents": (*TINY_PPO, "env=pettingzoo:multi_agent_toys", "agent.normalize_advantages=false"),
    "ppo, memory, V-trace and priorities": (*RECURRENT, "agent.vtrace=true", "agent.priority_exponent=0.5"),
    "ppo, a teacher": (*TINY_PPO, f"agent.teachers=[{jobs.ROOT}/tests/releases/2eebe0d/runs/ppo/models/final]"),
    "ppo_search": ("agent=ppo_search", *TINY_PPO, "env=jax_toys:Needle", "env.backend=jax", "agent.simulations=2"),
    "sac, discrete, images": ("agent=sac", *LEARNING, "env=toys:Spot-v0"),
    "sac, hindsight": ("agent=sac", *LEARNING, "env=toys:Line-v0", "agent.n_step=2"),
    "sac, categorical": ("agent=sac", *LEARNING, *jobs.NEWER_PARTS),
    "droq": ("agent=droq", *LEARNING),
    "tqc": ("agent=tqc", *LEARNING, "agent.network.kind=simba"),
    "ddpg": ("agent=ddpg", *LEARNING, "agent.max_grad_norm=1"),
    "td3": ("agent=td3", *LEARNING),
    "diamond": (*TINY_DIAMOND, "agent.first_steps=[1,1]", "agent.test_every=1", "agent.upsampler.enabled=true"),
    "diamond, model-free": (*TINY_DIAMOND, "agent.model_free=true"),
    "a user's own": (f"config_dir={jobs.ROOT}/examples/conf", "agent=a2c"),
}


class Recorder:
    """A rank's communicator, which notes each collective, and answers as if all ranks were like this one."""

    sums_on_devices = False

    def __init__(self, rank, size):
        self.rank, self.size, self.calls = rank, size, []
        self.sum = OrderedSum(None)

    def host_sum(self, values):
        self.calls.append(("host_sum", np.size(values)))
        return np.array(values, float) * self.size

    def gather(self, value):
        self.calls.append("gather")
        return [value * 2 if isinstance(value, list) else value] * self.size  # other ranks may have more slots

    def heartbeat(self):
        pass


def sums_in(jaxpr):
    """The sizes of a program's sums, nested as its loops and branches are."""
    found = []
    for equation in jaxpr.eqns:
        if equation.primitive.name == "buffer_callback":
            found.append(equation.invars[0].aval.size)
        elif any(inner := [sums_in(each) for each in jax.core.jaxprs_in_params(equation.params)]):
            found.append((equation.primitive.name, equation.params.get("length"), inner))
    return found


def collectives(words, slots, task, monkeypatch):
    """Those of one rank from its start through its first iteration. Compiled functions are traced, and give ones."""
    comm, real_jit = Recorder(slots.rank, slots.ranks), jax.jit

    def tracing_jit(function, **options):
        def call(*arguments):
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
            comm.calls += sums_in(jaxpr.jaxpr)
            return jax.tree.map(lambda like: np.ones(like.shape, like.dtype), shapes)

        is_ours = getattr(function, "func", function).__module__.startswith(("oarlock", "a2c"))
        return call if is_ours and not options.get("inline") else real_jit(function, **options)

    algorithm = build_algorithm(load_config(words, 1)["agent"])  # its modules are imported with the real jit
    with monkeypatch.context() as patch:
        patch.setattr(jax, "jit", tracing_jit)
        context = Context(comm, slots, task, 0, len(slots), 2**40, 1000)
        agent = algorithm.learner(context)
        shape = agent.steps_per_turn, len(slots.columns)
        obs, flags = task.observations.zeros(*shape), np.zeros(shape, bool)
        info = {name: np.zeros((*shape, *own), "f4") for name, own in agent.info_fields.items()}
        info |= {SIMULATOR: {"time": np.zeros(shape, "i4")}} if SIMULATOR in info else {}
        outcome = np.zeros(shape, "f4"), flags, flags, info, ~flags, agent.policy.initial_carry(shape[1])
        agent.learn(Rollout(obs, flags, task.actions.zeros(*shape), {}, obs, *outcome), Progress(1000, 1000))
    return comm.calls


@pytest.mark.slow
@pytest.mark.parametrize("option", OPTIONS)
def test_every_rank_makes_the_same_collectives_for_any_split(option, monkeypatch):
    sys.path.append(str(jobs.ROOT / "examples"))
    words, chance = OPTIONS[option], random.Random(zlib.crc32(option.encode()))
    task = jobs.task("Pendulum-v1", *words)
    for _ in range(3):
        ranks = chance.randint(2, 6)
        count = ranks * chance.randint(1, 3) + chance.randrange(1, ranks)
        # The first rank has one slot more than the last.
        first, last = (
            collectives(words, Slots(count, r, ranks, task.agents_per_env), task, monkeypatch) for r in (0, ranks - 1)
        )
        assert first == last and any(call != "gather" and "host_sum" not in str(call) for call in first), (count, ranks)


INDEPENDENT_SUMS = """
import jax, jax.numpy as jnp, numpy as np

def update(own, other):
    # Nothing ties these together, the second is never used, and each rank has another one ready first.
    first = world.sum(jnp.full(4, (own @ own).mean() / len(own)))
    world.sum(jnp.ones(4))
    in_a_loop = jax.lax.map(lambda x: world.sum(jnp.full(4, x))[0], jnp.array([10.0, 20.0]))
    return first[0], in_a_loop, world.sum(jnp.full(4, 100 * (other @ other).mean() / len(other)))[0]

sizes = (2, 300)[:: 1 if world.rank else -1]
results = jax.jit(update, compiler_options={"xla_backend_optimization_level": 2})(*map(jnp.ones, zip(sizes, sizes)))
assert np.hstack(results).tolist() == [2, 20, 40, 200], results
assert jax.jit(jax.vmap(lambda x: x * world.sum(jnp.ones(1))[0]))(jnp.arange(2.0)).tolist() == [0, 2]
"""


def test_sums_that_do_not_depend_on_each_other_keep_their_order():
    jobs.on_ranks(2, INDEPENDENT_SUMS)


@pytest.mark.parametrize(
    ("call", "deeds"),
    [
        (
            "float(jax.jit(world.sum)(np.ones(size, 'f4'))[0])",
            ("sums 6 numbers in compiled code", "sums 120000 numbers in"),
        ),
        ("world.host_sum(np.ones(size))", ("sums 6 numbers with host_sum", "sums 120000 numbers with host_sum")),
        ("world.gather(1) if world.rank else world.host_sum([1])", ("sums 1 numbers", "gathers a value")),
    ],
)
def test_ranks_that_disagree_about_a_collective_end_with_a_message(call, deeds):
    source = f"import jax, numpy as np\nsize = (6, 120_000)[world.rank]\nworld.gather(0)\n{call}\nprint('went on')"
    result = jobs.on_ranks(2, source, fails=True)
    assert result.stderr.count("The ranks disagree about a collective") == 1 and "went on" not in result.stdout
    assert f"rank 0 {deeds[0]}" in result.stderr and f"rank 1 {deeds[1]}" in result.stderr
    assert "collective number 2" in result.stderr


REAL_JOBS = {
    "ppo": (
        "env=CartPole-v1",
        "agent.epochs=2",
        "agent.rollout_steps=16",
        "agent.minibatch_size=32",
        "total_steps=200",
    ),
    "recurrent ppo": (*RECURRENT, "total_steps=200"),
    "sac": ("agent=sac", *TINY_OFF_POLICY, "agent.max_grad_norm=1", "total_steps=160"),
    "ddpg with hindsight": ("agent=ddpg", *TINY_OFF_POLICY, "env=toys:Line-v0", "total_steps=160"),
    "diamond": (*TINY_DIAMOND, "total_steps=100", "agent.first_steps=[40,40]", "video.enabled=false"),
}


@pytest.mark.slow
@pytest.mark.parametrize("agents", [("ppo", "recurrent ppo"), ("sac", "ddpg with hindsight"), ("diamond",)], ids=str)
def test_5_and_7_environments_on_2_and_3_ranks_match_one_rank(agents):
    """Each agent gets two of the four splits, or DIAMOND one. OARLOCK_TEST_SPLITS=all gives every agent all of them."""
    fives, sevens = ([[*REAL_JOBS[agent], f"env.count={count}"] for agent in agents] for count in (5, 7))
    if os.environ.get("OARLOCK_TEST_SPLITS") == "all":
        jobs.assert_same_on_any_ranks(*fives, *sevens, on_2=2 * len(agents))
    else:
        sevens *= agents != ("diamond",)
        jobs.assert_same_on_any_ranks(*fives, *sevens, on_2=len(fives), on_3=slice(len(fives), None))


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [jobs.MPICH, jobs.OPEN_MPI], ids=["MPICH", "Open MPI"])
def test_an_uneven_split_matches_one_rank_in_optimized_code(launcher, monkeypatch):
    if not shutil.which(launcher[0]):
        pytest.skip("needs openmpi-bin")
    monkeypatch.setattr(jobs, "MPIRUN", launcher)
    settings = ("env=CartPole-v1", "env.count=7", "total_steps=448", "agent.epochs=4")
    jobs.launch("run_dir=on_2", *jobs.QUIET, *settings, ranks=2, env=jobs.OPTIMIZED)
    np.testing.assert_allclose(jobs.weights("on_2"), jobs.weights(jobs.train("on_1", *settings)), atol=1e-4)
