import csv
import json
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import oarlock
from jobs import cli
from oarlock import OarlockError
from oarlock.analysis.curves import smoothed
from oarlock.analysis.statistics import (
    bootstrap_interval,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
    summarize,
)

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
    cli("compare", "runs", "-o", "table.csv", *options)
    return list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def plotted(*options):
    """The texts in a figure."""
    cli("plot", "runs", "-o", "figure.svg", *options)
    return [text for text in ET.parse("figure.svg").getroot().itertext() if text.strip()]


def write_study(seeds=3):
    for seed in range(seeds):
        write_run(f"short{seed}", [0, 1, 2, SCORES[seed, 0]], gamma=0.9)
        write_run(f"long{seed}", [0, 2, 1, SCORES[seed, 1]], gamma=0.99)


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
    assert {"=1+1", "_[b]$x^$|<i>", "Evaluation return"} <= set(plotted())
    assert "<i>" not in oarlock.open_run(Path("runs/a").rename("<i>"))._repr_html_()


@pytest.mark.parametrize(
    ("band", "low", "high"),
    [
        ("t", [-11.706, -22.412], [13.706, 28.412]),
        ("std", [-0.41421, 0.17157], [2.41421, 5.82843]),
        ("range", [0, 1], [2, 5]),
        ("bootstrap", [0, 1], [2, 5]),
        ("none", [np.nan] * 2, [np.nan] * 2),
    ],
)
def test_a_band_is_over_the_runs_that_got_that_far(band, low, high):
    write_run("a", [0, 1, 9])
    write_run("b", [2, 5], status="stopped")
    (curve,) = oarlock.curves("runs", band=band)
    np.testing.assert_array_equal(curve.seeds, [[0, 1, 9], [2, 5, np.nan]])
    expected = [[1000, 2000, 3000], [1, 3, 9], [*low, np.nan], [*high, np.nan]]
    np.testing.assert_allclose([curve.x, curve.y, curve.low, curve.high], expected, rtol=1e-4)


def test_a_seed_that_has_finished_early_keeps_its_last_value():
    for name, rewards in {"a": [10] * 3, "b": [20] * 3, "c": [90] * 4}.items():
        write_run(name, rewards)
    assert oarlock.curves("runs")[0].y.tolist() == [40] * 4 and compared()[0]["iqm"] == "40.0"
    assert "keep their last value" in " ".join(plotted())


@given(st.lists(st.floats(-99, 99), min_size=2, max_size=9))
def test_resampling_by_weights_is_the_plain_bootstrap(scores):
    _, low, high = summarize(np.array(scores)[:, None], "bootstrap")
    assert (low[0], high[0]) == approx(bootstrap_interval([scores]), abs=1e-9)


@pytest.mark.parametrize(("band", "centre", "ends"), [("bootstrap", "iqm", "iqm"), ("t", "mean", "mean")])
def test_plot_and_compare_give_the_same_interval(band, centre, ends):
    write_study(seeds=7)
    chosen = {} if band == "bootstrap" else {"band": band}
    rows = compared(*(f"--band={band}" for band in chosen.values()))
    for curve, row in zip(oarlock.curves(["runs"], **chosen), rows, strict=True):
        in_table = [float(row[name]) for name in (centre, f"{ends}_low", f"{ends}_high", "std")]
        assert in_table == approx([curve.y[-1], curve.low[-1], curve.high[-1], curve.seeds[:, -1].std(ddof=1)])


@pytest.mark.parametrize("band", ["bootstrap", "t", "std"])
def test_a_success_rates_band_stays_between_0_and_1(band):
    for seed, rate in enumerate([0, 1, 1, 0.1]):
        table = write_run(str(seed), [rate] * 3)
        table.write_text(table.read_text().replace(",reward,", ",success_rate,"))
    (curve,), (row,) = (
        oarlock.curves("runs", "success_rate", band=band),
        compared("--metric=success_rate", "--band", band),
    )
    assert 0 <= curve.low.min() < 0.1 and 0.9 < curve.high.max() <= 1
    assert [float(cell) for name, cell in row.items() if name.endswith(("_low", "_high"))] == [
        curve.low[0],
        curve.high[0],
    ]


def test_too_few_seeds_are_pointed_out():
    write_study(seeds=5)
    assert "too few" not in cli("compare", "runs") + cli("plot", "runs", "-o", "a.svg")
    shutil.rmtree("runs/long0")
    for said in (cli("compare", "runs"), cli("plot", "runs", "-o", "a.svg")):
        assert "too few seeds to trust an interval" in said and "group has 4; use 5 or more" in said


def test_a_dense_curve_is_averaged_and_not_sampled():
    write_run("a", np.arange(1000) % 2)
    (curve,) = oarlock.curves("runs", points=10)
    assert len(curve.x) == 10 and curve.y == approx(0.5, abs=0.01)


def test_smoothing_shifts_nothing_and_keeps_a_runs_ends():
    values = np.array([[0, 3, 0, 3, 6], [np.nan, 1, 2, 6, np.nan]])
    np.testing.assert_allclose(smoothed(values, 3), [[0, 1, 2, 3, 6], [np.nan, 1, 3, 6, np.nan]])


def test_a_figure_has_readable_labels_and_names_its_band():
    write_study()
    caption = "Interquartile mean of 3 seeds with 95% bootstrap CI"
    assert {"PPO, gamma = 0.9", "PPO, gamma = 0.99", "Pendulum-v1", "Environment steps", caption} <= set(plotted())
    texts = plotted(
        "--label", "gamma=0.99", "Ours", "--label", "Pendulum-v1", "Swing", "--ylabel", "Y", "--band", "std"
    )
    assert {"Swing", "Y", "Mean of 3 seeds \u00b1 one standard deviation"} <= set(texts)
    assert texts.index("Ours") < texts.index("PPO, gamma = 0.9")


def test_of_many_differing_settings_a_name_has_those_that_tell_the_groups_apart():
    write_run("a", [0], clip=0.1, epochs=1, gamma=0.9, network={"hidden": [64, 64]})
    write_run("b", [0], clip=0.2, epochs=2, gamma=0.8, network={"hidden": [64, 64]})
    write_run("c", [0], clip=0.2, epochs=2, gamma=0.8, network={"hidden": [8]})
    assert oarlock.curves("runs")[0].label == "PPO, clip = 0.1, network hidden = 64 \u00d7 64"


def test_a_column_figure_is_that_wide_with_its_limits_and_seeds_and_nothing_outside_it():
    write_study()
    figure = oarlock.plot("runs", "a.pdf", size="column", seeds=True, ylim=(-1, 5), labels={"gamma=0.9": "long " * 20})
    (axes,) = figure.axes
    assert axes.get_ylim() == (-1, 5) and len(axes.lines) == 2 * (1 + 3)
    assert re.search(rb"/MediaBox \[ 0 0 234 ", Path("a.pdf").read_bytes())
    content, page = figure.get_tightbbox(), figure.bbox_inches
    assert content.x0 >= 0 and content.y0 >= 0 and content.x1 <= page.x1 and content.y1 <= page.y1


def test_a_profile_is_the_share_of_runs_above_each_score():
    share, low, high = performance_profile([[0, 1], [1, 2, 3, 4]], np.array([-1, 0, 1, 3.5, 4]))
    assert share.tolist() == [1, 0.75, 0.375, 0.125, 0]
    assert (low[[0, 1, 4]].tolist(), high[[0, 1, 4]].tolist()) == ([1, 0.5, 0], [1, 1, 0])


def test_the_probability_of_improvement_counts_ties_half_and_tasks_alike():
    probability, low, high = probability_of_improvement([[1, 3], [5]], [[1, 2], [0, 1, 2]])
    assert (probability, low, high) == ((2.5 / 4 + 1) / 2, approx(0.5, abs=0.07), 1)


def test_final_scores_make_a_profile_and_a_probability_of_improvement():
    write_study()
    (row,) = compared("--improvement")
    expected = np.mean(SCORES[:3, 0, None] > SCORES[:3, 1])
    assert (row["agent"], row["over"], float(row["probability"])) == ("ppo gamma=0.9", "ppo gamma=0.99", expected)
    assert "over PPO, gamma = 0.99" in plotted("--kind", "improvement")
    assert "Normalized score \u03c4" in plotted("--kind", "profile", "--normalize", "{Pendulum-v1:[0,5]}")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_a_latex_table_compiles_alone_and_within_a_paper_whatever_the_names():
    write_study()
    hostile = r'[*\input{x} 100% & #_~^$<>|"--' + "\u03b3\u03bb\u00e9"
    cli("compare", "runs", "-o", "table.tex", "--label", "gamma=0.9", hostile, "--label", "Pendulum-v1", "[1em]")
    cli("compare", "runs", "-o", "chances.tex", "--improvement")
    cli("compare", "runs", "-o", "narrow.tex")
    mean, std = SCORES[:3, 1].mean(), SCORES[:3, 1].std(ddof=1)
    assert rf"PPO, gamma = 0.99 & {mean:.2f} $\pm$ {std:.2f}" in Path("table.tex").read_text()
    wide = r"\begin{table*}\centering\input{table}\par\input{chances}\caption{A}\end{table*}"
    inputs = wide + r"\begin{table}\centering\input{narrow}\end{table}\typeout{went on}"
    Path("paper.tex").write_text(rf"\documentclass[twocolumn]{{article}}\begin{{document}}{inputs}\end{{document}}")
    for name in ("table", "paper"):
        done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", name], capture_output=True)
        assert done.returncode == 0 and Path(f"{name}.pdf").exists(), done.stdout.decode()
    assert b"went on" in done.stdout and b"Overfull" not in done.stdout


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
        ("plot runs -o a.png --label sac X", "no group or environment sac to label. The groups are: ppo."),
        ("plot runs -o a.png --ylim 1 0", "the lower limit must come first"),
        ("plot runs -o a.png --kind profile --smooth 3", "smooth=3 is for curves"),
        ("compare runs --improvement", "needs two groups"),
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
