"""The error that users see."""

import difflib
from collections.abc import Iterable


class OarlockError(Exception):
    """A failure whose message tells the whole story, so it is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show. Python's `traceback` module still has the whole."""
        return [f"{type(self).__name__}: {self}"]


class DivergedError(OarlockError):
    """Training gave numbers that are not finite. All of a job's ranks raise this together."""


def suggest(typed: str, choices: Iterable[str]) -> str:
    """A sentence that names the valid choice nearest to a mistyped one, and all of them if they are few."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(typed.lower(), by_lower, n=1, cutoff=0.0)
    if not nearest:
        return "There is nothing to choose from."
    listing = f" Choices: {', '.join(by_lower.values())}." if 1 < len(by_lower) <= 10 else ""
    return f"Did you mean {by_lower[nearest[0]]}?{listing}"
