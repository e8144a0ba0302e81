"""The real W&B client fetches a model from a server on the loopback interface."""

import base64
import hashlib
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest

import jobs
import oarlock


def answer(url, files):
    """One reply that has what each of the client's queries looks for."""
    project = {"id": "p", "internalId": "p", "name": "project", "entity": {"name": "team"}}
    collection = {"__typename": "ArtifactSequence", "name": "model", "project": project}
    artifact = dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt"))
    artifact |= {"__typename": "Artifact", "id": "a", "artifactSequence": collection, "versionIndex": 0, "tags": []}
    artifact |= {"artifactType": {"name": "model"}, "ttlDurationSeconds": -2, "ttlIsInherited": False, "size": 1}
    artifact |= {"state": "COMMITTED", "digest": "d", "fileCount": 2, "createdAt": "2026-01-01T00:00:00"}
    artifact |= {"currentManifest": {"file": {"directUrl": f"{url}/manifest"}}}
    edges = [{"node": {"name": name, "directUrl": f"{url}/{name}"}} for name in files]
    member = {"__typename": "ArtifactCollectionMembership", "id": "m", "versionIndex": 0, "aliases": []}
    member |= {"createdAt": artifact["createdAt"], "artifactCollection": collection, "artifact": artifact}
    member |= {
        "files": {"pageInfo": {"__typename": "PageInfo", "hasNextPage": False, "endCursor": None}, "edges": edges}
    }
    found = {"artifactCollectionMembership": member, "artifactCollection": collection | {"artifactMembership": member}}
    return {"project": found, "artifact": artifact, "viewer": {"id": "u", "entity": "team"}}


@pytest.fixture
def served(monkeypatch):
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            query = self.rfile.read(int(self.headers["Content-Length"]))
            data = answer(url, files) | (
                {"project": {"artifactCollectionMembership": None}} if b"absent" in query else {}
            )
            self.reply(json.dumps({"data": data}).encode())

        def do_GET(self):
            digests = {name: base64.b64encode(hashlib.md5(data).digest()).decode() for name, data in files.items()}
            contents = {name: {"digest": digests[name], "size": len(data)} for name, data in files.items()}
            manifest = {"version": 1, "storagePolicy": "wandb-storage-policy-v1", "storagePolicyConfig": {}}
            self.reply(files.get(self.path[1:]) or json.dumps(manifest | {"contents": contents}).encode())

        def reply(self, body):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in (("WANDB_BASE_URL", url), ("WANDB_API_KEY", "0" * 40), ("HOME", Path("home").absolute())):
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield files
        server.shutdown()


@pytest.mark.slow
def test_an_artifact_is_a_model_and_an_absent_one_is_named(served):
    run = jobs.train("run", *jobs.TINY_PPO, "total_steps=128")
    served |= {file.name: file.read_bytes() for file in (run / "models/final").iterdir()}
    fetched, local = (oarlock.load_policy(model) for model in ("wandb://team/project/model:v0", run))
    np.testing.assert_array_equal(fetched.act([1, 0, 0.5]), local.act([1, 0, 0.5]))
    with pytest.raises(oarlock.OarlockError, match="absent:v0 cannot be fetched: .*not found"):
        oarlock.load_policy("wandb://team/project/absent:v0")
