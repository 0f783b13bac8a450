import re

import httpx
from playwright.sync_api import expect
from support import EXAMPLES

from typevec import Linker, Rules
from typevec.server.app import create_app
from typevec.server.guard import Access

SELECT = """(words) => {
  const node = [...document.getElementById("reading").childNodes].find((own) => own.data?.includes(words));
  const at = node.data.indexOf(words);
  getSelection().setBaseAndExtent(node, at + 1, node, at + words.length - 1);
  node.parentNode.dispatchEvent(new MouseEvent("mouseup"));
}"""


def settled(page):
    expect(page.locator("#status")).to_have_text(re.compile(r"\d names?|No name"))


def add_name(page, words):
    page.fill("#new-name", words)
    page.press("#new-name", "Enter")
    settled(page)
    expect(page.locator("#answer")).to_contain_text(f"“{words}”")


def test_a_text_is_read_corrected_and_kept(page, host, encoder, index):
    linker = Linker(encoder.with_rules(Rules.load(EXAMPLES / "rules.toml")), index)
    with host(create_app(linker)) as url:
        page.goto(url)
        expect(page.locator("#answer")).to_contain_text("Washington Commanders")
        expect(page.locator(".candidate").first).to_contain_text("American football team")
        expect(page.locator("#server-rules")).to_contain_text("New York is the city")
        expect(page.locator(".verdict")).to_contain_text("Ahead of")
        figures = page.locator(".chart .figure").all_inner_texts()
        *parts, total = (round(10 * float(own.replace("−", "-"))) for own in figures)
        assert sum(parts) == total and len(parts) > 1
        page.locator(".mention[role]").first.press("ArrowRight")
        expect(page.locator(".mention:focus")).to_have_text("Dallas")

        text = '🎾 <img src=x> We saw "Amazon" and then a glimmer. Later Amazon came up again.'
        page.fill("#text", text)
        expect(page.locator("#link")).to_have_class(re.compile("stale"))
        page.press("#text", "Control+Enter")
        settled(page)
        add_name(page, "Amazon")
        add_name(page, "Amazon")
        names = page.locator("#reading .mention")
        before = names.all_inner_texts()
        page.evaluate(SELECT, "glimmer")
        expect(page.locator("#answer")).to_contain_text("“glimmer”")
        assert sorted(names.all_inner_texts()) == sorted([*before, "glimmer"])
        assert page.locator("#reading").text_content() == text and not page.locator("img").count()

        names.filter(has_text="Amazon").first.click()
        row = [{"text": text, "mention": "Amazon"}]
        untouched = httpx.post(f"{url}/link", json=row, trust_env=False).json()
        wrong = page.locator("#types .name").all_inner_texts()[:3]
        page.evaluate("[0, 1, 2].forEach((at) => document.getElementById(`wrong-${at}`).click())")
        made = page.locator("#corrections > li")
        expect(made).to_have_text([re.compile(f"is not {own}.*to 2 names") for own in wrong])
        page.locator("#wrong-0").dblclick(delay=150)
        settled(page)
        expect(made).to_have_count(4)
        expect(page.locator("#wrong-0")).to_be_focused()
        page.click("#undo-1")
        settled(page)
        expect(page.locator("#types .name").get_by_text(wrong[1], exact=True)).to_have_count(1)
        expect(page.locator("#types .name").get_by_text(wrong[2], exact=True)).to_have_count(0)

        page.fill("#new-type", "rive")
        expect(page.locator("#type-names option").first).to_have_attribute(
            "value", re.compile("^river")
        )
        for name in ("rivers", "brazil", "peru", "location", "body of water"):
            page.fill("#new-type", name)
            page.press("#new-type", "Enter")
            expect(made.last).to_contain_text(f"is {name}")
        expect(page.locator("#corrections")).to_contain_text(re.compile("Amazon came up.*% →"))
        page.fill("#phrase", "elsewhere")
        page.click("#wrong-0")
        expect(made.last).to_contain_text("the text does not hold “elsewhere”")
        page.fill("#new-type", "<b>rivr</b>")
        page.press("#new-type", "Enter")
        expect(page.locator("#error")).to_contain_text("no type “<b>rivr</b>”")

        answer = page.inner_text("#answer")
        page.reload()
        expect(page.locator("#answer")).to_have_text(answer)
        expect(made).to_have_count(9)
        expect(names).to_have_count(len(before) + 1)
        with page.expect_download() as download:
            page.click("#download")
        rules = Rules.load(download.value.path()).rules
        assert [rules[0].set, rules[3].set] == [{wrong[0]: 0}, {"rivers": 1}]
        assert httpx.post(f"{url}/link", json=row, trust_env=False).json() == untouched
        labels = page.locator("button:visible").evaluate_all(
            "all => all.map((own) => own.ariaLabel ?? own.textContent)"
        )
        assert len(labels) == len({*labels})


def test_a_key_a_phone_and_a_server_that_comes_back(page, host, encoder, towns):
    app = create_app(Linker(encoder, towns, show="state,url"), Access("sesame"))
    page.set_viewport_size({"width": 375, "height": 667})
    with host(app) as url:
        page.goto(url)
        for words, key in {"needs its API key": "wrong", "is wrong": "sesame"}.items():
            expect(page.locator("dialog")).to_contain_text(words)
            page.fill("#key", key)
            page.press("#key", "Enter")
        expect(page.locator("#answer")).to_contain_text("“Springfield” →")
        page.reload()
        expect(page.locator("#answer")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        for query, links in {"springfield il": 1, "<b>Bold": 0}.items():
            page.fill("#query", query)
            expect(page.locator("#found")).not_to_have_class(re.compile("stale"))
            page.locator("#found button").first.click()
            shown = page.inner_text("dialog")
            assert "state" in shown and "secret" not in shown
            assert page.locator("dialog :is(a, b, i, u, img)").count() == links
            page.keyboard.press("Escape")
        assert "javascript:alert" in shown
    page.click("#wrong-0")
    expect(page.locator("#error")).to_contain_text("The server does not answer")
    expect(page.locator("#error")).to_be_in_viewport()
    expect(page.locator("#link")).to_have_class(re.compile("stale"))
    with host(app, url):
        expect(page.locator("#corrections")).to_contain_text("Applies to")
        expect(page.locator("#error")).to_be_empty()


def test_without_a_knowledge_base_it_shows_types(page, host, encoder):
    with host(create_app(Linker(encoder))) as url:
        page.route("**/explore?*", lambda route: route.fulfill(status=502, body="<html>"), times=1)
        page.goto(url)
        expect(page.locator("#error")).to_contain_text("The server does not answer")
        expect(page.locator("#answer-note")).to_contain_text("--kb")
        page.click("#wrong-0")
        expect(page.locator("#corrections")).to_contain_text("Applies to 1 name")
        page.click("#find")
        settled(page)
