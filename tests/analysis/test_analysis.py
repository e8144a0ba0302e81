import csv
import io
import json
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from jobs import cli
from oarlock import OarlockError
from oarlock.analysis.curves import aggregate
from oarlock.analysis.statistics import interquartile_mean

SCORES = np.random.default_rng(0).normal([1, 3, 2], [0.3, 1, 2], (10, 3))  # [seed, environment]


def write_run(name, rewards, env="Pendulum-v1", agent="ppo", status="finished", **settings):
    run = Path("runs", name)
    run.mkdir(parents=True)
    config = {"seed": name, "run_dir": str(run), "agent": {"name": agent} | settings, "env": {"id": env}}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    (run / "run.json").write_text(json.dumps({"format": 1, "status": status}))
    lines = [f"{n},{1000 * n},{reward},{2.5 * n},1" for n, reward in enumerate(rewards, 1)]
    (run / "progress.csv").write_text("\n".join(["epoch,timesteps,reward,time/total,train/reward_mean", *lines, ""]))
    return run / "progress.csv"


def compared(*options):
    return list(csv.DictReader(io.StringIO(cli("compare", "runs", "--format", "csv", *options))))


def test_the_interquartile_mean_drops_whole_quarters():
    assert interquartile_mean(np.array([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert interquartile_mean(np.array([1, 2, 9])) == 4


@given(st.lists(st.integers(-99, 99), min_size=4, max_size=30))
def test_the_interquartile_mean_ignores_how_far_out_the_best_run_is(scores):
    assert interquartile_mean(np.array(scores)) == interquartile_mean(np.array([*sorted(scores)[:-1], 10**6]))


def test_compare_agrees_with_rliable():
    """The figures are rliable 1.2.0's: get_interval_estimates of aggregate_iqm on SCORES, with 50,000 resamples."""
    for (seed, env), score in np.ndenumerate(SCORES):
        write_run(f"{env}/{seed}", [0, score, ""], env=f"Task{env}-v0")
    *_, overall = compared()
    assert (overall["env"], overall["runs"], float(overall["iqm"])) == ("all", "30", approx(1.86094549, abs=1e-6))
    assert [float(overall["iqm_low"]), float(overall["iqm_high"])] == approx([1.5347, 2.1450], abs=0.01)
    *_, halved = compared("--normalize", "{Task0-v0: [1, 3], Task1-v0: [1, 3], Task2-v0: [1, 3]}")
    assert float(halved["iqm"]) == approx((float(overall["iqm"]) - 1) / 2)


def test_seeds_are_grouped_by_the_settings_that_differ_and_running_runs_are_counted():
    write_run("a", [1, 2], gamma=0.9, epochs=3)
    write_run("b", [1, 4], gamma=0.9, epochs=3, added_later=True)
    write_run("d", [7], agent="sac", gamma=0.5)
    with write_run("c", [5], status="running", gamma=0.99, epochs=3).open("a") as file:
        file.write("2,2000,12")  # a row that is being written
    table = [[row[name] for name in ("agent", "runs", "unfinished", "steps", "mean")] for row in compared()]
    assert table == [
        ["ppo gamma=0.9", "2", "0", "2000", "3.0"],
        ["ppo gamma=0.99", "1", "1", "1000", "5.0"],
        ["sac", "1", "0", "1000", "7.0"],
    ]
    write_run("e", [], status="running")
    assert "no reward yet, and are left out: runs/e" in cli("compare", "runs")


def test_a_group_of_settings_that_is_switched_off_makes_another_experiment():
    write_run("a", [0], her=None)
    write_run("b", [1], her={"k": 4})
    assert [row["agent"] for row in compared()] == ["ppo her=None", "ppo her=on"]


def test_a_table_that_went_through_a_spreadsheet_reads_the_same():
    table = write_run("a", [1.5, "", 2.5])
    clean, lines = compared(), table.read_text().replace("3000", "3.00E+03").splitlines()
    table.write_text(
        "\n".join([lines[0], ",,,,", *lines[1:3], "", "  ", lines[3].replace("2.5", '"2.5"')]),
        "utf-8-sig",
        newline="\r\n",
    )
    assert compared() == clean


def test_names_stay_text():
    write_run("a", [-1, -2, -3], env="=1+1", agent="_[b]$x^$|<i>")
    assert [compared()[0][name] for name in ("env", "mean")] == ["'=1+1", "-3.0"]
    assert r"| \_\[b\]\$x^\$\|\<i\> |" in cli("compare", "runs", "--format", "markdown")
    assert "_[b]$x^$|<i>" in cli("compare", "runs")
    cli("plot", "runs", "-o", "curves.svg")
    assert {"=1+1", "_[b]$x^$|<i> (n=1)", "evaluation return"} <= set(ET.parse("curves.svg").getroot().itertext())


def test_a_band_is_a_t_interval_over_the_runs_that_got_that_far():
    x = np.array([1.0, 2, 3])
    grid, mean, margin = aggregate([(x, np.array([0.0, 1, 9])), (x[:2], np.array([2.0, 5]))], points=100)
    np.testing.assert_allclose([grid, mean, margin], [x, [1, 3, 9], [12.706, 25.412, np.nan]], rtol=1e-4)


def test_a_dense_curve_is_averaged_and_not_sampled():
    x = np.arange(1000.0)
    grid, mean, _ = aggregate([(x, x % 2)], points=10)
    assert len(grid) == 10 and mean == approx(0.5, abs=0.01)


@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("figures/a.PDF", b"%PDF")])
def test_a_plot_is_written_in_the_format_of_its_name(name, magic):
    write_run("a", [1])
    cli("plot", "runs/a", "--x", "time", "-o", name)
    assert Path(name).read_bytes().startswith(magic)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plot runs -o a.jpg", "must end in .png, .svg or .pdf"),
        ("plot runs -o a.png --metric rewad", "Did you mean reward"),
        ("compare nowhere", "There is no run in nowhere"),
        ("compare runs --normalize {Other:[0,1]}", "no scores for Pendulum-v1"),
        ("compare runs --normalize {Pendulum-v1:[1,1]}", "two different numbers"),
        ("compare runs -o runs/a/run.json/table.md", "cannot be written"),
    ],
)
def test_a_mistake_is_named(words, message):
    write_run("a", [1])
    with pytest.raises(OarlockError, match=message):
        cli(*words.split())
