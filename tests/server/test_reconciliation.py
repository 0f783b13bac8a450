import json
from urllib.parse import quote

import httpx
import pytest

from typevec import Linker
from typevec.server.app import create_app
from typevec.server.guard import Access

DECISIONS = [{"name": "Capital City", "state": "IL", "gold": "spr-il"}]


@pytest.fixture(scope="module")
def client(host, encoder, towns):
    linker = Linker(encoder, towns, show="state,url", match="state", decisions=DECISIONS)
    with host(create_app(linker, Access("sesame"))) as url:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield client


def post(client, **form):
    form = {name: json.dumps(value) for name, value in form.items()}
    return client.post("/reconcile?api_key=sesame", data=form)


def best(client, name, **properties):
    query = {"query": name, "properties": [{"pid": k, "v": v} for k, v in properties.items()]}
    return post(client, queries={"q": query}).json()["q"]["result"][0]


def test_properties_are_matched_or_else_context(client):
    found = best(client, "Springfield", State="IL")
    assert (found["id"], found["description"]) == ("spr-il", "The capital of Illinois.")
    assert found["type"] and "*" not in str(found["type"])
    assert best(client, "Springfield", state={"id": "MO"})["id"] == "spr/mo & more?"
    assert best(client, "Springfield", context="a city in Missouri")["id"] == "spr/mo & more?"
    assert best(client, "Springfield", code="secret-2") == best(client, "Springfield", x="secret-2")


def test_the_server_honours_decisions(client):
    assert best(client, "Capital City", state="IL")["score"] == 100
    rows = [{"name": "Capital City", "state": state} for state in ("IL", "MO")]
    links = client.post("/link", json=rows, headers={"X-API-Key": "sesame"}).json()
    assert [link["decided"] for link in links] == [True, False]


def test_a_form_need_not_be_percent_encoded(client):
    body = 'queries={"ü": {"query": "Zürich"}}'
    found = client.post("/reconcile?api_key=sesame", content=body.encode()).json()
    assert found["ü"]["result"][0]["match"]
    assert (
        client.post("/reconcile?api_key=sesame", content=body.encode("latin1")).status_code == 422
    )


def test_look_ups_work_with_a_key_and_do_not_give_it_away(client):
    manifest = client.get("/reconcile?api_key=sesame").json()
    assert "sesame" not in str(manifest) and manifest["batchSize"] > 10

    def get(service, **params):
        return client.get(service["service_url"] + service["service_path"], params=params).json()

    def suggested(kind, prefix):
        return [own["id"] for own in get(manifest["suggest"][kind], prefix=prefix)["result"]]

    assert suggested("entity", "Springfield MO")[0] == "spr/mo & more?"
    assert suggested("entity", "zu")[0] == "zrh" and suggested("type", "city")[0] == "city"
    assert suggested("property", "") == ["state", "url", "context"]
    proposed = get(manifest["extend"]["propose_properties"], type="*")["properties"]
    assert [own["id"] for own in proposed] == ["state", "url", "description", "aliases", "types"]

    def preview(entity):
        return client.get(manifest["preview"]["url"].replace("{{id}}", quote(entity, safe="")))

    assert "Missouri" in preview("spr/mo & more?").text and preview("none").status_code == 404
    assert 'href="https://example.org/il"' in (page := preview("spr-il")).text
    assert "secret" not in page.text and ":3333" in page.headers["content-security-policy"]
    assert not any(tag in preview("<i>").text for tag in ("<b>", "<i>", "<u>", "<img", "<a"))
    own = manifest["suggest"]["type"]["service_url"]
    for path in (own, f"{own}/", f"{own}0/types", "/reconcile/types", "/entities", "/about"):
        assert client.get(path).status_code == 401


def test_data_extension_and_look_up_give_only_shown_attributes(client):
    def extend(*names, ids=("zrh", "none")):
        return post(client, extend={"ids": ids, "properties": [{"id": name} for name in names]})

    assert extend("state", "aliases").json()["rows"] == {
        "zrh": {"state": [{"str": "ZH"}, {"str": "Zurich"}], "aliases": [{"str": "Zuerich"}]},
        "none": {"state": [], "aliases": []},
    }
    assert "--show" in extend("code").json()["detail"]
    assert extend(*["state"] * 101, ids=["zrh"] * 1000).status_code == 413

    def look_up(**params):
        return client.get("/entities", params=params, headers={"X-API-Key": "sesame"}).json()

    assert [*look_up(id="spr-il")[0]["attributes"]] == ["state", "url"]
    assert look_up(q="Springfield secret-1") == look_up(q="Springfield secret-2")
