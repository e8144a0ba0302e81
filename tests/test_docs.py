import re
import runpy

import pytest

import jobs
from oarlock.core.settings import leaves
from oarlock.entry.config.composing import CONF
from oarlock.entry.config.loading import load_config

REFERENCE = (jobs.ROOT / "docs/config.md").read_text()


def test_the_config_reference_is_what_the_yaml_says():
    assert runpy.run_path(jobs.ROOT / "docs/config_reference.py")["page"]() == REFERENCE


@pytest.mark.parametrize("agent", sorted(file.stem for file in CONF.glob("agent/[!_]*.yaml")))
def test_the_config_reference_has_every_key(agent):
    keys = {key for key, _ in leaves(load_config([f"agent={agent}"], 1)) if not key.endswith(("_target_", "tuned"))}
    assert keys <= set(re.findall(r"^\| `(\S+)`", REFERENCE, re.MULTILINE))


def test_the_table_for_stable_baselines3_names_real_keys():
    named = set(
        re.findall(r"`((?:agent|env|eval|checkpoint|log)\.[\w.]+)", (jobs.ROOT / "docs/from-sb3.md").read_text())
    )
    assert len(named) > 20 and named <= set(re.findall(r"^\| `(\S+)`", REFERENCE, re.MULTILINE))
