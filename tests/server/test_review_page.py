import re
import signal

import httpx
from playwright.sync_api import expect
from support import read_csv, read_jsonl

from typevec import Linker
from typevec.files.memory import as_rows
from typevec.review.journal import Journal
from typevec.review.queue import Review
from typevec.server.guard import Access
from typevec.server.reviewing import create_review_app

SHEET = """Town,state,note
Springfield,,first
Springfield,,second
Springfeld,MO,<script>x</script>
,IL,blank
Bold Falls,,
Zuerich,ZH,
Quorvath,TX,
"""
AT_ONCE = "keys => keys.forEach((key) => document.body.dispatchEvent(new KeyboardEvent('keydown', { bubbles: true, ...key })))"


def app_of(linker, rows, path, access=None):
    review = Review(linker, as_rows(rows, "link"), Journal(path))
    return create_review_app(review, "rows", ["csv"], access)


def decided(page, rows):
    expect(page.locator("#progress")).to_contain_text(re.compile(f"^{rows} of"))


def test_a_sheet_is_reviewed_through_a_crash(page, serve, towns, cli, tmp_path):
    towns.save(tmp_path / "kb")
    (sheet := tmp_path / "towns.csv").write_text(SHEET)
    file, press = tmp_path / "towns.decisions.jsonl", page.keyboard.press
    options = sheet, "--kb", tmp_path / "kb", "--column", "name=Town", "--match", "state"

    def go_to(name):
        page.locator("#queue button", has_text=name).click()
        expect(page.locator("#name")).to_have_text(name)

    def golds():
        return {row["name"]: row["gold"] for row in read_jsonl(file)}

    with serve(*options, command="review") as (url, process):
        page.goto(url)
        go_to("Springfield")
        expect(page.locator("#row-note")).to_contain_text("2 equal rows")
        page.get_by_label("Choose Springfield (spr-il)").dblclick(delay=150)
        decided(page, 2)
        assert golds() == {"Springfield": "spr-il"}

        go_to("Springfeld")
        expect(page.locator("#cells")).to_contain_text("<script>x</script>")
        other = page.locator(".candidate", has_text="Illinois")
        expect(other.locator("mark")).to_have_text(["Springfield", "IL"])
        expect(other).to_contain_text("secret-1")
        page.locator(".description", has_text="Missouri").click()
        press("w")
        expect(page.locator(".selected .chart")).to_contain_text("The column “state”")
        press("Enter")
        decided(page, 3)

        go_to("Quorvath")
        press("/")
        page.keyboard.type("zuri")
        expect(page.locator("#status")).to_have_text("Selected: Zürich")
        press("Enter")
        decided(page, 4)
        assert golds()["Quorvath"] == "zrh"
        page.reload()
        decided(page, 4)
        press("u")
        decided(page, 3)
        expect(page.locator("#name")).to_have_text("Quorvath")
        process.send_signal(signal.SIGKILL)
        process.wait()

    press("n")
    expect(page.locator("#error")).to_contain_text("not saved yet")
    press("Enter")
    expect(page.locator("#status")).to_contain_text("not taken")
    expect(page.locator("#name")).to_have_text("Quorvath")
    file.write_bytes(file.read_bytes() + '{"name":"Zü'.encode()[:-1])
    with serve(*options, "--port", url.rpartition(":")[2], command="review"):
        decided(page, 4)
        assert golds() == {
            "Springfield": "spr-il",
            "Springfeld": "spr/mo & more?",
            "Quorvath": None,
        }
        page.evaluate(AT_ONCE, [{"key": "1"}, {"key": "1"}])
        expect(page.locator("#name")).to_have_text("Every row is decided")
        page.select_option("#view", "decided")
        go_to("Springfield")
        page.get_by_label("Choose Springfield (spr/mo & more?)").click()
        expect(page.locator(".selected")).to_contain_text(re.compile("your decision.*Missouri"))
        assert len(read_jsonl(file)) == 5 and not page.locator("main :is(img, script, u)").count()
        with page.expect_download() as download:
            page.get_by_label("Export .csv").click()
        exported = read_csv(download.value.path())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kb", "towns.csv", file.name]
    assert [row["decided"] for row in exported] == ["True"] * 3 + [""] + ["True"] * 3
    cli("link", *options, "--decisions", file, "-o", "linked.csv")
    assert exported == read_csv("linked.csv")


def test_quick_keys_and_a_refit(page, host, encoder, index, entities, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "header", index.header)
    rows, file = [{"name": entity.name} for entity in entities], tmp_path / "d.jsonl"
    with host(app_of(Linker(encoder, index), rows, file)) as url:
        page.goto(url)
        decided(page, 0)
        names = page.locator("#queue .name").all_inner_texts()
        page.click("#refit", force=True)
        expect(page.locator("#status")).to_contain_text("needs 20 decisions")
        keys = [{"key": key} for key in ("a", "a", "n", "u", "s", "a", "u", "u", "a")]
        page.evaluate(AT_ONCE, [*keys, {"key": "a", "repeat": True}, {"key": "s"}, {"key": "a"}])
        expect(page.locator("#name")).to_have_text(names[4])
        page.evaluate(AT_ONCE, [{"key": "a"}] * 19)
        decided(page, 22)
        page.click("#refit")
        expect(page.locator("#refit-note")).to_contain_text("Right on your 22 decisions")
        saved = [row["name"] for row in read_jsonl(file)]
        assert len(saved) == 22 and saved[:4] == [names[0], names[1], names[3], names[4]]


def test_an_unsaved_decision_outlasts_a_reload_and_goes_to_no_other_review(
    page, host, encoder, index, tmp_path
):
    rows, file = [{"text": "We flew to Dallas.", "mention": "Dallas"}], tmp_path / "d.jsonl"
    linker = Linker(encoder, index)
    page.set_viewport_size({"width": 375, "height": 667})
    page.on("dialog", lambda dialog: dialog.accept())
    with host(app_of(linker, rows, file)) as url:
        page.goto(url)
        expect(page.locator("#context")).to_have_text("We flew to Dallas.")
        expect(page.locator("#reject")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    with host(app_of(linker, rows, tmp_path / "other.jsonl"), url):
        page.click("#reject")
        expect(page.locator("#error")).to_contain_text("another review")
        page.reload()
        decided(page, 0)
    with host(app_of(linker, rows, file), url):
        page.reload()
        decided(page, 1)
    assert [*tmp_path.iterdir()] == [file] and read_jsonl(file)[0]["mentions"][0]["gold"] is None


def test_a_review_has_the_servers_guards(host, encoder, index, tmp_path):
    app = app_of(Linker(encoder, index), [{"name": "Dallas"}], tmp_path / "d.jsonl", Access("k"))
    with host(app) as url, httpx.Client(base_url=url, trust_env=False) as client:
        paths = "/", "/static/review.js", "/queue", "/export", "/entities"
        assert [client.get(path).status_code for path in paths] == [200, 200, 401, 401, 401]
        client.headers["X-API-Key"] = "k"
        review, case = client.get("/about").json()["review"], client.get("/queue").json()["case"]
        path = f"/decisions/{review}/{case['case']}"
        for header in ({"Origin": "http://example.org"}, {"Host": "example.org"}):
            assert client.put(path, json={"gold": None}, headers=header).status_code == 403
        for body in ({}, {"gold": 1}, {"gold": "atlantis"}, {"gold": ""}):
            assert client.put(path, json=body).status_code == 422
        assert client.get("/export?format=../x").status_code == 422
    assert not [*tmp_path.iterdir()]
