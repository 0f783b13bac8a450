import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import reconciler
from support import EXAMPLES, mention_rows, read_jsonl

from typevec import Entity, Index, Linker
from typevec.errors import InputError
from typevec.server.service import Ask, Service

ROWS = read_jsonl(EXAMPLES / "mentions.jsonl")


def post(url, body, **options):
    return httpx.post(url, json=body, timeout=60, trust_env=False, **options)


def get(url, **options):
    return httpx.get(url, trust_env=False, **options)


def metric(url, name):
    return float(re.search(rf"^{name} (.*)", get(f"{url}/metrics").text, re.M)[1])


def test_the_server_answers_as_the_command_line_does(url, cli):
    mentions = EXAMPLES / "mentions.jsonl"
    cli("index", "build", EXAMPLES / "entities.jsonl", "-o", "kb")
    for path, command in {
        "embed?top_k=3": ("embed", mentions, "--top-k", 3),
        "search?top=2": ("search", "kb", mentions, "--top", 2),
        "link?explain=true": ("link", mentions, "--kb", "kb", "--explain"),
    }.items():
        assert post(f"{url}/{path}", ROWS).json() == read_jsonl(cli(*command).stdout)
    assert post(f"{url}/link", []).json() == [] and get(f"{url}/health").json()["status"] == "ok"


def test_callers_share_batches_and_not_their_errors(url):
    bodies = [[row] for row in ROWS * 8] + [[{"text": "a", "start": 0, "end": 9}]]
    alone = [post(f"{url}/link", body).json() for body in bodies]
    before = metric(url, "typevec_batch_mentions_count")

    async def together():
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            return await asyncio.gather(*(client.post(f"{url}/link", json=body) for body in bodies))

    responses = asyncio.run(together())
    assert [response.json() for response in responses] == alone
    assert responses[-1].status_code == 422 and "row 0: end (9) is past" in alone[-1]["detail"]
    assert metric(url, "typevec_batch_mentions_count") - before < len(bodies) - 1


def test_one_batch_keeps_its_callers_apart(encoder, monkeypatch):
    people = [Entity(f"{name} Okafor", "A Nigerian writer.") for name in ("Ada", "Ngozi")]
    service = Service(Linker(encoder, Index.build(people, encoder)), 100)
    text = "Ngozi Okafor wrote. Later Okafor taught."
    bodies = [
        [{"text": text, "start": 0, "end": 12}],
        [{"text": text, "start": 26, "end": 32}],
        [{"mention": "\ud83d x"}],
    ]

    async def ask(*bodies):
        answers = (service.answer(Ask("link"), service.parse("link", body)) for body in bodies)
        return await asyncio.gather(*answers, return_exceptions=True)

    alone = [asyncio.run(ask(body))[0] for body in bodies[:2]]
    assert asyncio.run(ask(*bodies[:2])) == alone
    *good, bad = asyncio.run(ask(*bodies))
    assert good == alone and isinstance(bad, InputError)


def test_foreign_hosts_and_origins_are_refused(url):
    assert get(f"{url}/health", headers={"Host": "example.org"}).status_code == 403
    for origin, status in [
        ("http://example.org", 403),
        ("null", 403),
        ("http://127.0.0.1:3333", 403),
        (url, 200),
    ]:
        assert post(f"{url}/link", [], headers={"Origin": origin}).status_code == status
    manifest = get(f"{url}/reconcile", headers={"Origin": "http://127.0.0.1:3333"})
    assert manifest.headers["access-control-allow-origin"] == "http://127.0.0.1:3333"


def test_keys_limits_and_shutdown(serve, cli):
    assert "TYPEVEC_API_KEY" in cli("serve", "--host", "0.0.0.0", status=2).stderr
    key = {"headers": {"Authorization": "Bearer sesame"}}
    with serve("--api-key", "sesame", "--max-queue", 3000, "--max-body", 500_000) as (url, process):
        assert [get(f"{url}/{path}").status_code for path in ("metrics", "health")] == [401, 200]
        assert (
            post(f"{url}/embed", [], headers={"Authorization": "Bearer wrong"}).status_code == 401
        )
        assert post(f"{url}/embed", ["x" * 500_000], **key).status_code == 413
        unsized = httpx.post(
            f"{url}/embed", content=iter([b" " * 300_000] * 2), trust_env=False, **key
        )
        assert (
            unsized.status_code
            == post(f"{url}/embed", mention_rows(3001), **key).status_code
            == 413
        )
        assert "--kb" in post(f"{url}/search", ROWS, **key).json()["detail"]
        with ThreadPoolExecutor() as pool:
            large = pool.submit(post, f"{url}/embed?top_k=1", mention_rows(3000), **key)
            while (
                not large.done() and "queued_mentions 3000" not in get(f"{url}/metrics", **key).text
            ):
                time.sleep(0.002)
            refused = post(f"{url}/embed", ROWS, **key)
            process.send_signal(signal.SIGTERM)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            assert len(large.result().json()) == 3000


def test_a_large_request_holds_up_no_other_and_is_dropped_when_its_client_leaves(serve):
    text = " ".join(row["text"] + " Jaguar." for row in mention_rows(16_000))
    body = json.dumps([{"text": text}]).encode()
    head = b"POST /link HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    with serve("--kb", EXAMPLES / "entities.jsonl") as (url, process):
        address = "127.0.0.1", int(url.rpartition(":")[2])
        with socket.create_connection(address) as cut_short:
            cut_short.sendall(head + body[:99])
        with socket.create_connection(address) as client:
            client.sendall(head + body)
            while not metric(url, "typevec_queued_mentions"):
                time.sleep(0.002)
            assert post(f"{url}/link", ROWS).json()[0]["entity"] == "commanders"
            assert metric(url, "typevec_queued_mentions") > 5000
        for _ in range(100):
            if not metric(url, "typevec_queued_mentions"):
                break
        assert not metric(url, "typevec_queued_mentions")
        process.terminate()
        assert "Traceback" not in process.stderr.read()


def test_a_reconciliation_client(url):
    sheet = pd.DataFrame(
        {"name": ["Amazon", "Jaguar"], "note": ["a river in Peru", "a maker of luxury cars"]}
    )
    endpoint = {"reconciliation_endpoint": f"{url}/reconcile"}
    found = reconciler.reconcile(
        sheet["name"], property_mapping={"note": sheet["note"]}, **endpoint
    )
    assert found["id"].tolist() == ["amazon-river", "jaguar-cars"] and found["match"].iloc[1]
    assert reconciler.reconcile(sheet["name"][:1], type_id="company", **endpoint)[
        "id"
    ].tolist() == ["amazon-company"]
    manifest = get(f"{url}/reconcile").json()
    assert manifest["versions"] == ["0.2"] and {"name", "identifierSpace", "schemaSpace"} <= set(
        manifest
    )
    suggest = manifest["suggest"]["type"]
    assert (
        get(suggest["service_url"] + suggest["service_path"], params={"prefix": "tenn"})
        .json()["result"][0]["id"]
        .startswith("tenn")
    )
    assert get(
        f"{url}/reconcile", params={"queries": json.dumps({"q": {"query": " "}})}
    ).json() == {"q": {"result": []}}


def test_schemathesis_finds_no_server_error(url, tmp_path):
    options = "--checks not_a_server_error --max-examples 15 --generation-deterministic".split()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and "generated" in result.stdout, (
        result.stdout[-3000:] + result.stderr
    )
