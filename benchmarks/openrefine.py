"""A column reconciled by OpenRefine itself, and the service's answers against the specification.

python benchmarks/openrefine.py DATA WORK SCHEMAS

It needs Debian's package `openrefine`. SCHEMAS is the folder 0.2/schemas of the repository
reconciliation-api/specs. Both servers run on loopback, and typevec's has a key.
"""

import csv
import io
import json
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from common import Json, arguments, read_rows, record, typevec
from jsonschema import Draft7Validator
from referencing import Registry
from referencing.jsonschema import DRAFT7

STATE = {"id": "state", "name": "state"}
CELLS = ("cells.name.recon.best.id", "cells.name.recon.match.id", "cells.state_name.value")
TEMPLATE = "[" + ",".join("{{jsonize(forNonBlank(%s, v, v, null))}}" % own for own in CELLS) + "]"  # noqa: UP031
client = httpx.Client(trust_env=False, timeout=120)


@contextmanager
def running(*command: object, port: int) -> Iterator[str]:
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(url).is_success:
                        break
                time.sleep(0.3)
            yield url
        finally:
            process.terminate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def both(index: Path) -> Iterator[tuple[str, str]]:
    """The addresses of OpenRefine and of the service."""
    key, theirs, ours = secrets.token_hex(8), free_port(), free_port()
    serve = sys.executable, "-m", "typevec", "serve", "--kb", index, "--show", "state,state_name"
    with tempfile.TemporaryDirectory() as data:
        # Its `openrefine` command would leave Java running when it is stopped.
        start = "/usr/share/openrefine/refine", "-d", data, "-x", "refine.headless=true"
        with (
            running("env", "-C", "/usr/share/openrefine", *start, "-p", theirs, port=theirs) as url,
            running(
                *serve, "--port", ours, "--api-key", key, "--allow-origin", url, port=ours
            ) as own,
        ):
            yield url, f"{own}/reconcile?api_key={key}"


class Project:
    def __init__(self, url: str, rows: list[Json]) -> None:
        self.url, self.id = f"{url}/command/core", ""
        table = csv.DictWriter(text := io.StringIO(), ["name", "state"], extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)
        upload = {"project-file": ("towns.csv", text.getvalue().encode())}
        fields = {
            "format": "text/line-based/*sv",
            "options": '{"separator": ",", "headerLines": 1}',
        }
        made = self.post("create-project-from-upload", fields, files=upload)
        self.id = made.headers["location"].partition("project=")[2]
        columns = self.get("get-models")["columnModel"]["columns"]
        assert len(columns) == 2, columns

    def post(self, command: str, fields: Json, **more: Json) -> httpx.Response:
        token = client.get(f"{self.url}/get-csrf-token").json()["token"]
        query = {"csrf_token": token, "project": self.id}
        return client.post(f"{self.url}/{command}", params=query, data=fields, **more)

    def apply(self, op: str, **fields: object) -> None:
        operation = {"op": op, "engineConfig": {"facets": [], "mode": "row-based"}, **fields}
        answer = self.post("apply-operations", {"operations": json.dumps([operation])}).json()
        assert answer["code"] in ("ok", "pending"), answer
        deadline = time.monotonic() + 90  # a process that has failed stays in the list
        while self.get("get-processes")["processes"]:
            assert time.monotonic() < deadline, f"{op} did not finish"
            time.sleep(0.1)

    def get(self, command: str, **query: object) -> Json:
        return client.get(f"{self.url}/{command}", params={"project": self.id, **query}).json()


def reconciled(url: str, service: str, rows: list[Json], columns: list[Json]) -> Json:
    manifest, project = client.get(service).json(), Project(url, rows)
    spaces = {name: manifest[name] for name in ("identifierSpace", "schemaSpace")}
    config = {"mode": "standard-service", "service": service, "autoMatch": True, "limit": 3}
    project.apply(
        "core/recon", columnName="name", config=config | spaces | {"columnDetails": columns}
    )
    project.apply(
        "core/extend-reconciled-data",
        baseColumnName="name",
        endpoint=service,
        extension={"properties": [{"id": "state_name", "name": "state_name"}]},
        columnInsertIndex=2,
        **spaces,
    )
    found = project.post(
        "export-rows", {"format": "template", "template": TEMPLATE, "separator": "\n"}
    )
    answers = [*map(json.loads, found.text.splitlines())]
    pairs = [*zip(rows, answers, strict=True)]
    return {
        "best candidate is the gold": sum(row["gold"] == (own[0] or "") for row, own in pairs),
        "matched": sum(own[1] is not None for _, own in pairs),
        "matched to the gold": sum(row["gold"] == (own[1] or "") for row, own in pairs),
        "extended with the row's state": sum(row["state_name"] == own[2] for row, own in pairs),
    }


def checked(service: str, schemas: Path) -> list[str]:
    """The names of the schemas, once an answer has passed each."""
    known = {file.stem: json.loads(file.read_text()) for file in schemas.glob("*.json")}
    registry = Registry().with_resources(
        (s["$id"], DRAFT7.create_resource(s)) for s in known.values()
    )
    manifest = client.get(service).json()
    queries = {"q": {"query": "Springfield", "properties": [{"pid": "state", "v": "IL"}]}}
    results = client.post(service, data={"queries": json.dumps(queries)}).json()
    extend = {"ids": [own["id"] for own in results["q"]["result"]], "properties": [STATE]}
    answers = {
        "manifest": manifest,
        "reconciliation-result-batch": results,
        "data-extension-response": client.post(service, data={"extend": json.dumps(extend)}).json(),
    }
    for kind, name in {"entity": "entities", "property": "properties", "type": "types"}.items():
        own = manifest["suggest"][kind]
        found = client.get(f"{own['service_url']}{own['service_path']}?prefix=s").json()
        assert found["result"]
        answers[f"suggest-{name}-response"] = found
    for name, answer in answers.items():
        Draft7Validator(known[name], registry=registry).validate(answer)
    return [*answers]


if __name__ == "__main__":
    args = arguments(__doc__, "data", "work", "schemas")
    folder, index = args.data / "catalogues/us-towns", args.work / "openrefine"
    if not index.exists():
        typevec("index", "build", folder / "entities.jsonl.gz", "-o", index)
    rows = read_rows(folder / "rows.jsonl.gz")
    state = {"column": "state", "propertyName": "state", "propertyID": "state"}
    with both(index) as (url, service):
        results = {
            "OpenRefine": client.get(f"{url}/command/core/get-version").json()["version"],
            "rows": len(rows),
            "rows with an entity": sum(row["gold"] is not None for row in rows),
            "names alone": reconciled(url, service, rows, []),
            "with the state": reconciled(url, service, rows, [state]),
            "schemas passed": checked(service, args.schemas),
        }
    record("openrefine", results)
