from pathlib import Path

import pytest

import jobs
from jobs import TINY_PPO, rows, train
from oarlock import OarlockError

# An episode of `short` earns 2, and one of `long` 4.
TASKS = "+curriculum.tasks={short:{kwargs:{ends_at:2}},off:{weight:0},long:{kwargs:{ends_at:4},weight:9}}"
RUN = (*TINY_PPO, "env=toys:Counter-v0", TASKS, "agent.rollout_steps=12", "total_steps=384", "log.every=96")


def episodes(run):
    return [[row[f"curriculum/{task}/episodes"] for task in ("short", "off", "long")] for row in rows(run)]


def test_each_environment_takes_the_tasks_in_turn():
    assert episodes(train("run", *RUN, "curriculum.sampling=in_turn")) == [[16 * n, 0, 16 * n] for n in (1, 2, 3, 4)]


@pytest.mark.slow
def test_a_rule_chooses_by_steps_and_scores_on_any_ranks_and_resumes_exactly(monkeypatch):
    Path("my_rules.py").write_text(
        "def later(steps, scores): return {'long': 5} if steps >= 192 and scores['short'] == 2 else 'short'"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    jobs.assert_same_on_any_ranks([*RUN, "curriculum.rule=my_rules.later", "checkpoint.every=192"], on_2=0)
    # The episodes that are running at step 192 end as they began.
    assert episodes("on_3/0") == [[48, 0, 0], [96, 0, 0], [104, 0, 16], [104, 0, 40]]
    jobs.assert_resumes_exactly("on_1/0", 192)


@pytest.mark.parametrize("answer", ["'shrot'", "None", "{'short': 0}", "{'short': 2, 'long': -1}", "{'long': 'x'}"])
def test_an_answer_that_names_no_task_is_refused_before_training(answer, monkeypatch):
    module = f"rules_{abs(hash(answer))}"
    Path(f"{module}.py").write_text(f"def wrong(steps, scores): return {answer}")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(OarlockError, match="at step 0. It must give a task's name"):
        train("run", *RUN, f"curriculum.rule={module}.wrong")
    assert not Path("run").exists()
