import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import pytest

import jobs
import oarlock
from jobs import TINY_PPO, cli, rows, train
from oarlock import OarlockError
from oarlock.core.types import Episode
from oarlock.evaluation.suites import suite_scores
from oarlock.stores import models

SUITE = """\
episodes: 2
max_steps: 1e1
tasks:
  weak/a: {kwargs: {g: 1}}
  "weak/'); DROP TABLE episodes; --": {kwargs: {g: 2}, episodes: 1}
  usual/é:
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = ("total_steps=256", "eval.episodes=11", "+env.kwargs.max_episode_steps=20", "video.enabled=false")
    return train(tmp_path_factory.mktemp("trained") / "run", *TINY_PPO, *settings)


@pytest.fixture(autouse=True)
def run(trained, in_empty_folder):
    shutil.copytree(trained, "run")


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


@pytest.mark.slow
def test_eval_gives_the_runs_own_score_and_the_same_on_3_ranks_and_a_replay_repeats_it():
    greedy = json.loads(cli("eval", "run", "--episodes", 11, "--json"))
    assert (greedy["model"], greedy["env"], greedy["reward_mean"]) == ("run", "Pendulum-v1", rows("run")[-1]["reward"])
    words = ("eval", "run", "run/checkpoints/step_256", "--episodes", "11", "--json", "--sample", "--replays", "kept")
    alone = cli(*words, "--db", "scores.db")
    assert jobs.launch(*words, "--db", "scores.db", script=jobs.OARLOCK, ranks=3).stdout == alone
    sampled = json.loads(alone.splitlines()[0])["returns"]
    assert len(set(sampled + greedy["returns"])) == 22

    episodes = query("scores.db", "SELECT reward, replay FROM results WHERE model LIKE '%final' ORDER BY number")
    assert [reward for reward, _ in episodes] == sampled
    assert f"return {sampled[9]} in 20 steps" in cli("play", episodes[9][1], "--video", "replay.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("replay.mp4")[0] == 21
    replay = json.loads(Path(episodes[9][1]).read_text())
    Path("other.json").write_text(json.dumps(replay | {"seed": 1}))
    with pytest.raises(OarlockError, match="does not replay: step 1"):
        cli("play", "other.json", "--video", "other.mp4")
    assert not Path("other.mp4").exists()


def test_play_shows_or_films_the_episodes_that_eval_scores(monkeypatch):
    other = ("--env-kwargs", "{g: 5, max_episode_steps: 4}", "--episodes", 2)
    returns = json.loads(cli("eval", "run", *other, "--json"))["returns"]
    assert re.findall(r"return (\S+)", cli("play", "run", *other, "--video", "a/b.gif")) == list(map(str, returns))
    assert imageio_ffmpeg.count_frames_and_secs("a/b.gif")[0] == 10
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert f"return {returns[1]}" in cli("play", "run", *other)
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OarlockError, match="no display"):
        cli("play", "run")


def test_categories_are_whole_names_and_weigh_episodes_alike():
    returns = {"nav/a": (1, 3), "nav/b": (8,), "navy/c": (100,)}
    scores = suite_scores({task: [Episode(value, 1, None) for value in values] for task, values in returns.items()})
    names = ("task/nav/a", "category/nav", "category/navy", "overall")
    assert [scores[f"suite/{name}"] for name in names] == [2, 4, 100, 28]


@pytest.mark.slow
def test_a_suite_scores_alike_during_training_and_afterwards_and_its_names_stay_text():
    Path("my suite.yaml").write_text(SUITE, "utf-8-sig", newline="\r\n")
    periods = ("total_steps=256", "eval.every=128", "checkpoint.every=128")
    train("new", *TINY_PPO, *periods, "eval.suite=my suite.yaml")
    last = rows("new")[-1]
    shutil.rmtree("new/checkpoints/step_256")
    oarlock.train("run_dir=new", "resume=true")
    for _ in range(2):
        after = json.loads(cli("eval", "new", "--suite", "my suite.yaml", "--json"))
    assert (
        after["reward_mean"]
        == last["suite/overall"]
        == models.read_card(Path("new/models/final"))["scores"]["suite/overall"]
    )
    assert after["categories"]["weak"]["reward_mean"] == last["suite/category/weak"]
    assert after["tasks"]["usual/é"]["length_mean"] == 10
    counts = "SELECT training, timesteps, count(*) FROM results GROUP BY 1, 2"
    assert query("new/results.db", counts) == [(0, 256, 5), (1, 128, 5), (1, 256, 5)]
    assert ("weak/'); DROP TABLE episodes; --",) in query("new/results.db", "SELECT task FROM results")


def test_the_suite_that_ships_runs_by_its_name():
    table = cli("eval", "run", "--suite", "pendulum", "--episodes", 1)
    assert re.search(r"gravity/\* +2 ", table) and re.search(r"overall +5 ", table)


SUITE_MISTAKES = {
    "": "needs a mapping called tasks",
    "tasks: [a, b]": "needs a mapping called tasks",
    "tasks: {a/b: {}": "not valid YAML",
    "tasks:\n  a/b: {}\n  a/b: {}": "duplicate key a/b",
    "tasks: {a/b: {episode: 3}}": "Did you mean tasks.a/b.episodes",
    "tasks: {a/b: {episodes: 0}}": "tasks.a/b.episodes=0 is not valid",
    "tasks: {a/b: Pendulum-v1}": "tasks.a/b must be a mapping",
    "tasks: {a/: {}}": "the task name 'a/'",
    "tasks: {a/b: {env: CartPole-v1}}": "task a/b: The policy does not fit CartPole-v1: its observations are",
    "#" * 1_000_001: "larger than 1,000,000 bytes",
}


@pytest.mark.parametrize("text", SUITE_MISTAKES, ids=lambda text: text[:40])
def test_a_malformed_suite_is_named(text):
    Path("suite.yaml").write_text(text)
    with pytest.raises(OarlockError, match=re.escape(SUITE_MISTAKES[text])):
        cli("eval", "run", "--suite", "suite.yaml")
    assert not Path("run/results.db").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("policy.json", b'"format": 4', b'"format": 9', "format 9, newer"),
        ("policy.json", b'"scores"', b'"sores"', "no valid scores"),
        ("policy.json", b"{", b"", "policy.json is damaged"),
        ("policy.json", b"   16\n", b"   17\n", "weights do not match"),
        ("policy.json", b'"wrappers": []', b'"wrappers": [{"_target_": "os.system"}]', "only subclasses"),
        ("weights.safetensors", b"kernel", b"kennel", "weights.safetensors is damaged"),
    ],
)
def test_a_bad_model_is_named(file, old, new, message):
    path = Path("run/models/final", file)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(OarlockError, match=message):
        cli("eval", "run")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval nowhere", "There is no model at nowhere"),
        ("eval .", "choose with --pick"),
        ("eval s3://bucket/model", "s3:// is not known"),
        ("eval wandb://name", "must have the form"),
        ("eval run --env MountainCarContinuous-v0", "does not fit MountainCarContinuous-v0"),
        ("eval run --episodes 0", "not a whole number"),
        ("eval run --suite pendulm", "Did you mean pendulum"),
        ("eval run --db run/progress.csv", "not a database"),
        ("play run --video film.avi", "must end in .mp4 or .gif"),
        ("play run/run.json --video film.mp4", "run.json is damaged"),
    ],
)
def test_a_mistake_is_named(words, message):
    with pytest.raises(OarlockError, match=message):
        cli(*words.split())


@pytest.mark.slow
def test_a_model_knows_its_parent_and_generation_across_a_resume():
    train("child", *TINY_PPO, "total_steps=128", "init_from=run")
    train("grandchild", *TINY_PPO, "total_steps=128", "init_from=child")
    shutil.rmtree("child")
    oarlock.train("run_dir=grandchild", "resume=true", "total_steps=256")
    listed = cli("models", "grandchild", "--pick", "latest", "--format", "csv").splitlines()[1]
    assert listed == f"grandchild/models/final,ppo,Pendulum-v1,0,256,,2,{Path('child/models/final').resolve()}"
