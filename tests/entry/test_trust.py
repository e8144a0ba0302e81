"""Opening a stranger's model, replay or run does not run the code that came with it."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import jobs
import oarlock
from jobs import QUIET, TINY_PPO, cli, train
from oarlock import OarlockError

REFUSAL = "would run .*extra.py, which came with what is being opened"
EXTRA = """
import pathlib, gymnasium
from oarlock.networks.torso import Torso
pathlib.Path("ran").touch()
class Hook:
    def __init__(self, run): pass
    def due(self, progress): return False
    def __call__(self, progress): pass
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tmp_path_factory.mktemp("original") / "run", *TINY_PPO, "total_steps=128")


@pytest.fixture(autouse=True)
def sent(original):
    shutil.copytree(original, "sent")
    Path("sent/extra.py").write_text(EXTRA)
    sys.path.append(str(Path.cwd()))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("sent", "extra", "study", "models")]:
        del sys.modules[name]


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def name_in_the_model(module="sent.extra", run="sent"):
    for card in Path(run).rglob("policy.json"):
        edit(card, "oarlock.networks.torso.Torso", f"{module}.Torso")


OPENINGS = {
    "eval": lambda trust: cli("eval", "sent", "--episodes", 1, *["--trust"] * trust),
    "eval of a model within": lambda trust: cli("eval", "sent/models/final", "--episodes", 1, *["--trust"] * trust),
    "play": lambda trust: cli("play", "sent", "--max-steps", 1, "--video", "a.gif", *["--trust"] * trust),
    "load_policy": lambda trust: oarlock.load_policy("sent", trust=trust),
    "teacher": lambda trust: train("new", *TINY_PPO, "total_steps=1", "agent.teachers=[sent]", f"trust={trust}"),
}


@pytest.mark.slow
@pytest.mark.parametrize("opening", OPENINGS)
def test_a_module_beside_a_model_runs_only_with_trust(opening):
    name_in_the_model()
    with pytest.raises(OarlockError, match=REFUSAL):
        OPENINGS[opening](False)
    assert not Path("ran").exists()
    OPENINGS[opening](True)
    assert Path("ran").exists()


@pytest.mark.parametrize("words", [("export", "sent", "--onnx", "a.onnx"), ("dataset", "sent", "-o", "data")])
def test_the_other_commands_refuse_it_too(words):
    name_in_the_model()
    with pytest.raises(OarlockError, match=f"{REFUSAL}.*--trust"):
        cli(*words)
    assert not Path("ran").exists()


def test_an_environment_that_a_model_or_a_replay_names_is_refused():
    cli("eval", "sent", "--episodes", 1, "--max-steps", 1, "--replays", "sent/kept")
    (replay,) = Path("sent/kept").glob("*/*")
    for file, words in (
        (replay, ("play", replay, "--video", "a.gif")),
        ("sent/models/final/policy.json", ("eval", "sent")),
    ):
        edit(file, '"Pendulum-v1"', '"sent.extra:Pendulum-v1"')
        with pytest.raises(OarlockError, match=REFUSAL):
            cli(*words)
    assert not Path("ran").exists()


def test_a_run_cannot_declare_itself_trusted():
    edit("sent/config.yaml", "hooks: []", "hooks: [{_target_: sent.extra.Hook}]")
    edit("sent/config.yaml", "trust: false", "trust: true")
    with pytest.raises(OarlockError, match=f"{REFUSAL}.*trust=true"):
        oarlock.train("run_dir=sent", "resume=true")
    assert not Path("ran").exists()
    assert oarlock.train("run_dir=sent", "resume=true", "trust=true").status == "finished"
    assert "trust: false" in Path("sent/config.yaml").read_text()


def test_a_sweep_cannot_either():
    Path("study").mkdir()
    shutil.move("sent/extra.py", "study")
    words = [*TINY_PPO, *QUIET, "total_steps=1", "seed=0,1", "trust=true", "hooks=[{_target_:study.extra.Hook}]"]
    Path("study/sweep.json").write_text(json.dumps({"format": 1, "settings": words, "swept": ["seed"]}))
    with pytest.raises(OarlockError, match=REFUSAL):
        cli("train", "run_dir=study", "resume=true")
    assert not Path("ran").exists()


def test_a_module_in_a_folder_of_runs_is_refused():
    Path("study").mkdir()
    shutil.move("sent/extra.py", "study")
    name_in_the_model("study.extra", shutil.move("sent", "study"))
    with pytest.raises(OarlockError, match=REFUSAL):
        oarlock.load_policy("study", pick="latest")


def test_a_module_directly_in_the_working_directory_is_the_users_own(monkeypatch):
    name_in_the_model("extra")
    monkeypatch.chdir("sent")
    cli("eval", ".", "--episodes", 1)
    assert Path("ran").exists() and jobs.status(".") == "finished"


def test_another_programs_run_json_does_not_make_the_project_a_strangers():
    Path("run.json").write_text('{"x": 1}')
    Path("study").mkdir()
    shutil.move("sent/extra.py", "study")
    name_in_the_model("study.extra")
    oarlock.load_policy("sent")
    assert Path("ran").exists()
