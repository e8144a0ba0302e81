import fcntl
import gzip
import http.server
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

import jobs
import oarlock
from jobs import TINY_PPO
from oarlock.logs.wandb import WandB, _refusal

LOGGED = (*TINY_PPO, "log.formats=[csv,wandb]", "log.every=128", "total_steps=512")


def records(file):
    """A .wandb file is a LevelDB log: a 7-byte header, then records cut into pieces that fit 32 KiB blocks."""
    data, at, pieces = file.read_bytes(), 7, b""
    while at < len(data):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def offline_run(run_dir="run"):
    """What the one offline launch in this folder tells W&B about its run."""
    [file] = Path(run_dir, "wandb").glob("offline-run-*/*.wandb")
    return next(record.run for record in records(file) if record.HasField("run"))


@pytest.mark.slow
def test_an_offline_run_holds_the_csv_the_video_and_the_models_across_a_resume(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    jobs.arm()
    periodic = "checkpoint.model_every=256", "log.wandb_models=all"
    jobs.train(
        "run", *LOGGED, *periodic, "wandb.mode=offline", "wandb.tags=[a,b]", "eval.episodes=1", jobs.signalling(at=20)
    )
    oarlock.train("run_dir=run", "resume=true")
    assert "W&B failed" not in jobs.log("run")

    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2 and files[0].name == files[1].name
    everything = [record for file in files for record in records(file)]
    history = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in everything
        if record.HasField("history")
    ]
    rows = jobs.rows("run", timings=True)
    assert [{name: sent[name] for name in row} for sent, row in zip(history, rows, strict=True)] == rows
    video = files[1].parent / "files" / history[-1]["video.path"]
    assert video.read_bytes() == Path("run/videos/step_512.mp4").read_bytes()

    run = next(record.run for record in everything if record.HasField("run"))
    assert list(run.tags) == ["a", "b"] and "total_steps" in [item.key for item in run.config.update]
    assert any(record.metric.step_metric == "timesteps" for record in everything)
    final = next(record.artifact for record in everything if "final" in record.artifact.aliases)
    assert {entry.path for entry in final.manifest.contents} == {"policy.json", "weights.safetensors"}
    aliases = [alias for record in everything for alias in record.artifact.aliases if alias != "latest"]
    assert aliases == ["step_256", "step_512", "best", "final"]
    assert not [file for file in Path("home").rglob("*") if file.is_file()]


@pytest.mark.slow
def test_a_server_that_never_answers_delays_nothing_but_the_exit(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("HOME", str(Path("home").absolute()))
        jobs.train("run", *LOGGED, "wandb.mode=online", "log.wandb_finish_seconds=8")
    assert jobs.status("run") == "finished" and len(jobs.rows("run")) == 4
    assert jobs.log("run").count("W&B failed or timed out") == 1
    assert not jobs.left_behind(named="wandb")


@pytest.mark.slow
def test_numbers_are_sent_as_text():
    typed = ("project=1", "entity=2", "group=3e-4", "tags=[4,0.5,true]", "mode=offline")
    added = ("id=0", "name=6", "job_type=7", "notes=8")
    jobs.train("run", *LOGGED, *(f"wandb.{word}" for word in typed), *(f"+wandb.{word}" for word in added))
    run = offline_run()
    assert [run.project, run.entity, run.run_group, *run.tags] == ["1", "2", "0.0003", "4", "0.5", "true"]
    assert [run.run_id, run.display_name, run.job_type, run.notes] == ["0", "6", "7", "8"]


def test_a_lone_tag_is_not_split_into_letters():
    WandB(Path.cwd(), {"mode": "offline", "tags": "baseline"}, {}, finish_seconds=60).finish("finished")
    assert list(offline_run(".").tags) == ["baseline"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"wandb.tags=[{'x' * 65}]", "wandb.tags=.* 64 characters"),
        ("wandb.project=team/mine", "wandb.project='team/mine': .*cannot contain"),
        ("wandb.mode=ofline", "wandb.mode='ofline': .*'offline'"),
        ("wandb.group=[a]", "wandb.group=.* string"),
        ("+wandb.note=x", "wandb.note is not an argument of wandb.init. Did you mean notes"),
        ("+wandb.id=a/b", "wandb.id='a/b': "),
        ("+wandb.id=a+b", "wandb.id='a.b': Artifact name"),
        ("+wandb.settings.init_timeout=soon", "wandb.settings=.* number"),
        ("+wandb.fork_from='a?_step=1'", "wandb.fork_from=.* mutually exclusive"),
    ],
)
def test_what_wandb_would_refuse_is_an_error_before_any_folder_is_made(setting, message):
    with pytest.raises(oarlock.OarlockError, match=message):
        jobs.train("run", *LOGGED, "wandb.mode=offline", setting)
    assert not list(Path().iterdir())


def test_a_sweep_with_one_refused_job_starts_none():
    with pytest.raises(oarlock.OarlockError, match="wandb.project='a/b'"):
        jobs.cli("train", "-m", *LOGGED, "wandb.mode=offline", "wandb.project=a,a/b", "run_dir=sweep")
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["raise ImportError", "import threading; threading.Event().wait()"])
def test_a_check_that_crashes_or_hangs_refuses_nothing(source, monkeypatch):
    Path("wandb.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setattr("oarlock.logs.wandb.CHECK_SECONDS", 2)
    assert _refusal(json.dumps({"unknown": source})) is None


def test_the_client_holds_the_kind_of_lock_that_other_nodes_see():
    client = WandB(Path.cwd(), {"mode": "offline"}, {}, finish_seconds=60)
    try:
        jobs.wait_until(Path("wandb/ledger.json").exists, client._client)
        with Path("wandb/.lock").open("a") as lock, pytest.raises((BlockingIOError, PermissionError)):
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        client.finish("finished")


def answer(query, history):
    """The least that `wandb sync` needs from a server that has these lines of one run's history."""
    run = {"id": "run", "name": query.get("variables", {}).get("name")}
    if "mutation UpsertBucket" in query["query"]:
        return {"upsertBucket": {"bucket": run | {"project": {"name": "mine", "entity": {"name": "team"}}}}}
    if "mutation CreateRunFiles" in query["query"]:
        return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": []}}
    if "query RunResumeStatus" in query["query"] and history:
        run |= {"historyLineCount": len(history), "historyTail": json.dumps(history[-1:])}
        run |= {"eventsLineCount": 0, "eventsTail": "[]", "logLineCount": 0}
        run |= {"summaryMetrics": history[-1], "config": "{}", "wandbConfig": '{"t": 1}'}
        return {"model": {"bucket": run}}
    return {}


@pytest.fixture
def uploaded(monkeypatch):
    """The lines of history on a stand-in for W&B's server. As there, lines replace those from their offset on."""
    history = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            data = answer(json.loads(body), history) if self.path == "/graphql" else {}
            if self.path.endswith("/file_stream"):
                piece = json.loads(body).get("files", {}).get("wandb-history.jsonl")
                if piece:
                    history[piece["offset"] :] = piece["content"]
            self.send_response(400 if Path("refusing").exists() else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("HOME", str(Path("home").absolute()))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield history
        server.shutdown()


@pytest.mark.slow
def test_a_start_that_fails_is_tried_again_and_no_row_is_lost(uploaded):
    Path("refusing").touch()
    client = WandB(Path.cwd(), {"mode": "online", "project": "mine", "entity": "team"}, {}, finish_seconds=60)
    client.write({"timesteps": 1})
    jobs.wait_until(lambda: "is tried again" in Path("wandb/client.log").read_text(), client._client)
    Path("refusing").unlink()
    client.write({"timesteps": 2})
    client.finish("finished")
    assert [json.loads(line)["timesteps"] for line in uploaded] == [1, 2]


@pytest.mark.slow
def test_the_documented_command_uploads_a_resumed_offline_run_whole(uploaded, monkeypatch):
    run_dir = Path("runs/mine").absolute()
    run_dir.mkdir(parents=True)
    for steps in ([1, 2], [1, 2, 3, 4]):  # a resumed job offers its old rows again
        client = WandB(run_dir, {"mode": "offline", "project": "mine"}, {}, finish_seconds=60)
        for step in steps:
            client.write({"timesteps": step})
        client.finish("stopped")
    [command] = re.findall(r"^    (wandb sync .*)", (jobs.ROOT / "docs/clusters.md").read_text(), re.MULTILINE)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(command, shell=True, check=True, timeout=120)
    rows = [json.loads(line) for line in uploaded]
    assert [(row["_step"], row["timesteps"]) for row in rows] == [(0, 1), (1, 2), (2, 3), (3, 4)]
