"""A training job that a Python program starts, with keywords and objects beside its overrides."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.core.errors import OarlockError
from oarlock.core.objects import lending
from oarlock.entry.run.result import Outcome
from oarlock.entry.stopping import listening


def train_with(
    overrides: Sequence[Any], settings: Mapping[str, Any], earlier_objects: Mapping[str, Any]
) -> tuple[Outcome, dict[str, Any]]:
    """Run one job. Return how it has ended, and the objects that its config names.

    `earlier_objects` are those of the launch that this one resumes.
    """
    with listening(until_exit=False) as stop:
        from oarlock.entry.failures import whole_job

        with whole_job(report=False) as launch:
            from oarlock.entry.config.keywords import Keywords
            from oarlock.entry.config.loading import distrusting_unless_typed
            from oarlock.entry.run.job import run_job

            _require_text(overrides)
            keywords = Keywords(settings)
            words, objects = [*overrides, *keywords.overrides], {**earlier_objects, **keywords.objects}
            with distrusting_unless_typed(words), lending(objects):
                return run_job(launch, stop, words, ["oarlock", "train"]), objects


def _require_text(overrides: Sequence[Any]) -> None:
    for word in overrides:
        if not isinstance(word, str):
            hint = "Pass other things as keywords, as in env=MyEnv."
            if isinstance(word, Mapping | list | tuple):
                hint = f"Unpack it, with {'**' if isinstance(word, Mapping) else '*'} before it."
            raise OarlockError(f'An override is text such as "agent=sac", and not {word!r:.60}. {hint}')
