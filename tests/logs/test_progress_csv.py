"""A progress.csv that went through a spreadsheet gives the same numbers to compare and to a resume, or one message."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

import jobs
import oarlock
from oarlock import OarlockError
from oarlock.analysis.runs import LoggedRun
from oarlock.logs.progress_csv import Table, read_header
from oarlock.logs.tables import CsvTable, read_rows

TABLE = Path("run/progress.csv")
ROWS = [
    {"epoch": 1, "timesteps": 1000, "SPS": 812.25, "reward": -1.5, "env/Foo": 3, "train/loss": 1e-07},
    {"epoch": 2, "timesteps": 2000, "SPS": 900.5, "env/Foo": 0.125},
    {"epoch": 3, "timesteps": 3000, "SPS": 901.0, "reward": 2.125, "env/Foo": 4.5, "train/loss": 0.75},
]
NEXT_ROW = {"epoch": 4, "timesteps": 4000, "env/Foo": 6, "train/loss": 0.5}


@pytest.fixture
def clean():
    """The text of a killed run's table, as its job wrote it."""
    Path("run").mkdir()
    Path("run/config.yaml").write_text("{agent: {name: ppo}, env: {id: Pendulum-v1}}")
    report("running")
    table = CsvTable(TABLE, 0)
    for row in ROWS:
        table.write(row)
    return TABLE.read_text()


def report(status):
    Path("run/run.json").write_text(json.dumps({"format": 1, "status": status}))


def save(text, encoding="utf-8"):
    TABLE.write_bytes(text.encode(encoding))


def compared(metric="reward"):
    return jobs.cli("compare", "run", "--format", "csv", "--metric", metric)


def curve(name):
    return list(zip(*LoggedRun(Path("run")).series("timesteps", name), strict=True))


def resumed(timesteps=3000):
    CsvTable(TABLE, timesteps).write(NEXT_ROW)
    return read_rows(TABLE)


def saved_with(text, separator=",", decimal=".", **how):
    out = io.StringIO()
    cells = [[cell.replace(".", decimal) for cell in row] for row in csv.reader(text.splitlines())]
    csv.writer(out, delimiter=separator, lineterminator="\n", **how).writerows(cells)
    return out.getvalue()


def german(text):
    return saved_with(text, ";", ",")


def with_header(text, change):
    header, rows = text.split("\n", 1)
    return f"{change(header)}\n{rows}"


VARIANTS = {
    "semicolons": lambda text: saved_with(text, ";"),
    "semicolons and decimal commas": german,
    "tabs": lambda text: saved_with(text, "\t"),
    "tabs and decimal commas": lambda text: saved_with(text, "\t", ","),
    "quoted decimal commas": lambda text: saved_with(text, ",", ","),
    "points left in one column": lambda text: german(text).replace("0,75", "0.75"),
    "all quoted": lambda text: saved_with(text, quoting=csv.QUOTE_ALL),
    "Timesteps": lambda text: text.replace("timesteps", "Timesteps"),
    "upper case": lambda text: with_header(text, str.upper),
    "words": lambda text: with_header(text, lambda header: header.replace("_", " ").title()),
    "title": lambda text: f"My run, 3 May;;\n\n{text}",
    "title that names the column": lambda text: f"Reward, timesteps\n{german(text)}",
    "sep line": lambda text: f"sep=;\n{german(text)}",
    "spaces": lambda text: saved_with(text, ",", ",").replace(',"', ' , "').replace("\n", " \n"),
    "blank rows": lambda text: text.replace("\n", "\n\n  \n,,,\n"),
    "empty cells added": lambda text: text.replace("\n", ",,\n"),
    "empty cells added below the header": lambda text: with_header(text.replace("\n", ",\n"), lambda h: h[:-1]),
    "empty cells left out": lambda text: re.sub(",+\n", "\n", text),
    "minus sign": lambda text: german(text).replace("-", "\N{MINUS SIGN}"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CRLF, left open": lambda text: text.replace("\n", "\r\n").rstrip(),
    "all at once": lambda text: "\ufeffsep=;\r\nRun\r\n" + german(text.title()).replace("\n", ";\r\n").rstrip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_numbers_of_the_clean_file(clean, variant):
    metrics = ("reward", "SPS", "env/Foo", "train/loss")
    expected = [compared(metric) for metric in metrics]
    save(VARIANTS[variant](clean))
    assert [compared(metric) for metric in metrics] == expected
    for metric in metrics:
        assert curve(metric) == [(row["timesteps"], row[metric]) for row in ROWS if metric in row]
    assert resumed() == [*ROWS, NEXT_ROW]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timesteps,reward\n"10,000",1.5\n', "line 2: timesteps is 10,000, which may have a thousands separator"),
        ("timesteps;reward\n10,000;1,5\n", "timesteps is 10,000, which may have"),
        ("timesteps;reward\n10.000;1,5\n", "timesteps is 10.000, which may have"),
        ("timesteps;reward\n1;10,000\n", "reward is 10,000, which may have"),
        ("timesteps\treward\n1\t1.250\n", "reward is 1.250, which may have"),
        ('timesteps,reward\n1,0.5\n2,"1,250"\n', "line 3: reward is 1,250, which may have"),
        ('timesteps,reward\n1,"0,5"\n2,1.250\n', "reward is 1.250, which may have"),
        ("timesteps;reward\n1;0,5\n2;0.5\n3;1,250\n", "reward is 1,250, which may have"),
        ("timesteps;reward\n1;1.234,5\n", "reward is 1.234,5, which has a thousands separator"),
        ("timesteps;reward\n1;1 234,5\n", "which has a thousands separator"),
        ("timesteps,reward\n1,1,5\n", "line 2: it has 3 cells under 2 column names"),
        ("Title\ntimesteps,reward\n1,#REF!\n", "line 3: reward is '#REF!', which is not a number"),
        ("epoch;timesteps;reward\n1;1;2\n2,2,3\n", "line 3: it has no value of timesteps"),
        ("timesteps,reward,Reward\n1,2,3\n", "several columns are named 'reward'"),
        ("1,2\ntimesteps,reward\n3,4\n", "rows of numbers above its column names"),
        ("steps,reward\n1,2\n", "has no timesteps column"),
    ],
)
def test_a_doubtful_file_gets_a_message_and_stays_as_it_is(clean, text, message):
    save(text)
    for read in (compared, resumed):
        with pytest.raises(OarlockError, match=f"run/progress.csv.*{message}"):
            read()
    assert TABLE.read_text() == text


def test_utf_16_is_refused_with_the_encoding_to_save_in(clean):
    save(clean, "utf-16")
    for read in (compared, resumed):
        with pytest.raises(OarlockError, match="is not UTF-8 text. Save it as UTF-8"):
            read()


def test_a_foreign_name_or_a_remark_stops_a_resume_that_would_lose_it_but_no_comparison(clean):
    for text, message in (("env/Größe\n1,2,3\n", "Save it as UTF-8"), ("Notes\n1,2,good\n", "Notes is 'good'")):
        save(f"timesteps,reward,{text}", "cp1252")
        assert curve("reward") == [(1, 2)]
        with pytest.raises(OarlockError, match=message):
            resumed()


def test_names_that_differ_only_in_case_stay_apart(clean):
    written = [{"timesteps": 1, "env/Foo": 1, "train/KL": 2}, {"timesteps": 2, "env/foo": 3, "train/kl": 4}]
    CsvTable(TABLE, 0).write(written[0])
    CsvTable(TABLE, 1).write(written[1])
    assert read_rows(TABLE) == written
    assert (curve("env/Foo"), curve("env/foo"), curve("env/FOO")) == ([(1, 1)], [(2, 3)], [])


def test_a_line_torn_anywhere_is_left_out(clean):
    last = clean.splitlines()[-1]
    for cut in range(1, len(last) + 2):
        save(clean[:-cut])
        assert read_rows(TABLE) == ROWS[:2]
        assert curve("train/loss") == [(1000, 1e-07)]
        assert resumed(2000) == [*ROWS[:2], NEXT_ROW]


def test_a_line_left_open_is_kept_when_the_job_had_written_all_of_it(clean):
    save(clean.rstrip())
    report("finished")
    assert curve("train/loss")[-1] == (3000, 0.75)
    assert resumed() == [*ROWS, NEXT_ROW]


@pytest.mark.parametrize(("last", "kept"), [("2;20;1,5", [10, 20]), ("3;30;1,5", [10]), ("3;3", [10])])
def test_a_short_open_line_from_a_spreadsheet_is_kept_up_to_the_checkpoint(clean, last, kept):
    save(f"epoch;timesteps;reward;env/Foo\n1;10;0,5;1\n{last}")
    assert [row["timesteps"] for row in resumed(20)] == [*kept, 4000]


@pytest.mark.slow
def test_a_run_goes_on_from_a_table_that_a_spreadsheet_saved():
    run = jobs.train("run", *jobs.TINY_PPO, "env.count=2", "total_steps=64", "log.every=32")
    before = read_rows(TABLE)
    save(VARIANTS["all at once"](TABLE.read_text()))
    oarlock.train(f"run_dir={run}", "resume=true", "total_steps=96")
    *earlier, last = read_rows(TABLE)
    assert earlier == before
    assert last["timesteps"] == 96


def test_a_running_job_may_add_columns_between_the_reading_of_its_header_and_of_its_rows():
    path = Path("progress.csv")
    path.write_text("timesteps,reward\n8,1.5\n")
    header = read_header(path)
    path.write_text("timesteps,SPS,reward\n8,,1.5\n16,300,2.5\n")
    assert Table(path, header).column("reward") == [1.5, 2.5]
