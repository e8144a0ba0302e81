import json
import socket
import struct
from pathlib import Path

import psutil
from wandb.proto.wandb_internal_pb2 import Record

import jobs
import oarlock
from jobs import TINY_PPO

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


def test_an_offline_run_holds_the_csv_the_video_and_the_models_across_a_resume(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    jobs.arm()
    jobs.train("run", *LOGGED, "wandb.mode=offline", "wandb.tags=[a,b]", "eval.episodes=1", jobs.signalling(at=20))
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
    assert not [file for file in Path("home").rglob("*") if file.is_file()]


def test_a_server_that_never_answers_delays_nothing_but_the_exit(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("HOME", str(Path("home").absolute()))
        jobs.train("run", *LOGGED, "wandb.mode=online", "log.wandb_finish_seconds=8")
    assert jobs.status("run") == "finished" and len(jobs.rows("run")) == 4
    assert jobs.log("run").count("W&B failed or timed out") == 1
    here = [p for p in psutil.process_iter(["cwd", "name"]) if p.info["cwd"] == str(Path.cwd())]
    assert not [process for process in here if "wandb" in process.info["name"]]
