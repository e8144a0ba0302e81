"""What a run says at its end: its score, its files, and what to type next."""

import shlex
from collections.abc import Iterator

from oarlock.core.objects import is_transient
from oarlock.core.progress import Progress
from oarlock.core.protocols import Row
from oarlock.core.settings import TARGET, leaves
from oarlock.entry.config.composing import PLUGIN_LISTS
from oarlock.entry.run.setup import Setup
from oarlock.entry.stopping import resume_command
from oarlock.envs import registry
from oarlock.envs.settings import NO_ENVIRONMENT
from oarlock.envs.stored import function_wrappers
from oarlock.logs import notebook
from oarlock.stores import models
from oarlock.stores.checkpoints import saved_in
from oarlock.stores.run_folder import short


def of_finished_run(setup: Setup, progress: Progress, last_row: Row) -> Iterator[str]:
    """The lines that close a finished run. Only rank 0 has surely written the files that they name."""
    folder, is_early = short(setup.dir), progress.ended_early
    yield f"Finished{f' at step {progress.timesteps:,}, by a hook' * is_early}. The results are in {folder}"
    if score := _score(setup, last_row):
        yield f"  score       {score}"
    yield f"  model       {folder / 'models/final'}"
    if (setup.dir / "models/best" / models.CARD).exists():
        best = models.read_card(setup.dir / "models/best")
        if best["timesteps"] != progress.timesteps:
            facts = f"with {best['scores']['eval/reward_mean']:,.2f} at step {best['timesteps']:,}"
            yield f"  best model  {folder / 'models/best'}, {facts}"
    for checkpoint in saved_in(setup.dir / "checkpoints")[:1]:
        yield f"  checkpoint  {short(checkpoint)}"
    if _is_for_python(setup):
        yield f"  load        oarlock.load_policy({str(folder)!r})"
    if setup.settings.env.id != NO_ENVIRONMENT and not any(key.startswith("agent") for key in _own_objects(setup)):
        words = [str(folder), *_env_options(setup)]
        remark = "  # once you have put that code into a module" * any(word.startswith("MODULE:") for word in words)
        yield f"  evaluate    {shlex.join(['oarlock', 'eval', *words, '--episodes', '100'])}{remark}"
        yield f"  watch       {shlex.join(['oarlock', 'play', *words, '--video', str(folder / 'final.mp4')])}"
    yield f"  go on       {how_to_resume(setup, None if is_early else 2 * progress.timesteps)}"


def how_to_resume(setup: Setup, total_steps: int | None = None) -> str:
    """The shell command that goes on with a run, or the Python call if that suits better."""
    folder, longer = short(setup.dir), [f"total_steps={total_steps}"] * bool(total_steps)
    if _is_for_python(setup):
        call = f"run.resume({''.join(longer)})"
        again = f" and pass these again: {', '.join(_own_objects(setup))}" * bool(_own_objects(setup))
        return f"{call}  # in another program, get run from oarlock.open_run({str(folder)!r}){again}"
    env = [f"env={setup.settings.env.id}"] * _has_factory(setup)
    return resume_command(setup.job.world.size, [*setup.job.program, f"run_dir={folder}", *env, *longer])


def _score(setup: Setup, row: Row) -> str | None:
    if "eval/reward_mean" not in row:
        return f"{row['train/reward_mean']:,.2f} in the last training episodes" if "train/reward_mean" in row else None
    settings = setup.settings.eval
    episodes = (
        f"{settings.episodes} {'sampled' if settings.sample else 'greedy'} episode{'s' * (settings.episodes > 1)}"
    )
    success = f", and a success rate of {row['success_rate']:.2f}" if "success_rate" in row else ""
    spread = f"with a standard deviation of {row['eval/reward_std']:,.2f}"
    return f"{row['eval/reward_mean']:,.2f} over {episodes}, {spread}{success}"


def _own_objects(setup: Setup) -> list[str]:
    """The settings that hold objects which no other program can import."""
    keys = []
    for key, value in leaves(setup.config):
        if key in PLUGIN_LISTS and any(is_transient(entry[TARGET]) for entry in value):
            keys.append(key)
        elif (key == "env.id" or key.endswith(TARGET)) and is_transient(value):
            keys.append(key.rpartition(".")[0])
    return keys


def _is_for_python(setup: Setup) -> bool:
    return notebook.is_running() or bool(_own_objects(setup))


def _has_factory(setup: Setup) -> bool:
    return setup.settings.env.steps_in_python and registry.is_factory(setup.settings.env.id)


def _env_options(setup: Setup) -> list[str]:
    """What eval and play must be told of the environment."""
    if "env.wrappers" in _own_objects(setup):
        return ["--env", "MODULE:FUNCTION"]
    trust = ["--trust"] if function_wrappers(setup.settings.env) else []
    if "env" in _own_objects(setup):
        return [*trust, "--env", "MODULE:CLASS"]
    return [*trust, "--env", setup.settings.env.id] if _has_factory(setup) else trust
