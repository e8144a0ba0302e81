"""Saved models: a folder with weights.safetensors, and policy.json, which says how to use them."""

from pathlib import Path
from typing import Any

from oarlock.compat import upgraded_card
from oarlock.core.errors import OarlockError
from oarlock.core.types import Tree
from oarlock.stores.files import DamagedError, read_json, write_json
from oarlock.stores.run_folder import holds_run
from oarlock.stores.trees import read_tree, write_tree

FORMAT = 4
CARD = "policy.json"
WEIGHTS = "weights.safetensors"
_FACTS = {"agent": str, "env": dict, "seed": int, "timesteps": int, "scores": dict, "generation": int, "max_steps": int}
_FACTS |= {"normalizers": dict}


def save_model(folder: Path, card: dict[str, Any], weights: dict[str, Tree]) -> None:
    """Write a model's weights and its card into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    write_tree(folder / WEIGHTS, weights)
    save_card(folder, card)


def save_card(folder: Path, card: dict[str, Any]) -> None:
    """Write a model's card, its policy.json, which describes the policy, its environment and its scores."""
    write_json(folder / CARD, {"format": FORMAT, **card})


def find_model(path: str | Path) -> Path:
    """The model folder that a user means by a model folder, one of its files, a checkpoint or a run folder."""
    path = Path(path).expanduser()
    for folder in (path.parent if path.name in (CARD, WEIGHTS) else path, path / "models" / "final"):
        if (folder / CARD).is_file():
            return folder
    others = sorted(str(card.parent) for card in path.glob(f"*/*/{CARD}") if not card.parent.name.startswith("."))
    hint = f" Its run has not finished, but it has {', '.join(others)}. Name one, or pick the latest." if others else ""
    if not holds_run(path):
        hint = " There are models below it: choose with --pick best or latest." if any(path.rglob(CARD)) else ""
    raise OarlockError(f"There is no model at {path}.{hint}")


def read_card(folder: Path) -> dict[str, Any]:
    """Read and check a model's policy.json, with defaults for the entries that an older format lacks."""
    card = upgraded_card(read_json(folder / CARD, FORMAT))
    for name, kind in _FACTS.items():
        if not isinstance(card.get(name), kind):
            raise DamagedError(folder / CARD, f"it has no valid {name}")
    return card


def run_of(folder: Path) -> Path | None:
    """The run folder that a model lies in."""
    run = folder.resolve().parent.parent
    return run if holds_run(run) else None


def read_weights(folder: Path) -> dict[str, Tree]:
    """Read a model's weights, by network name."""
    return read_tree(folder / WEIGHTS)
