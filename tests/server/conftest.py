import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from support import EXAMPLES

from typevec import Entity, Index

TOWNS = [
    Entity("Springfield", "The capital of Illinois.", id="spr-il", attributes={"state": "IL", "code": "secret-1"}, url="https://example.org/il"),
    Entity("Springfield", "A city in Missouri.", id="spr/mo & more?", attributes={"state": "MO", "code": "secret-2"}),
    Entity("Zürich", id="zrh", aliases=["Zuerich"], attributes={"state": "ZH|Zurich"}),
    Entity("<b>Bold</b> Falls", "<img src=x onerror=alert(1)>", id="<i>", attributes={"state": "<u>"}, url="javascript:alert(1)"),
]  # fmt: skip


@contextmanager
def running(*options, command="serve"):
    line = [sys.executable, "-m", "typevec", command, "--port", "0", *map(str, options)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if "Serving on" in line), process
        finally:
            process.terminate()


@contextmanager
def hosting(app, url=":0"):
    """In this process, which starts much sooner. A `url` is that of an earlier server."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off"))
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="package")
def serve():
    return running


@pytest.fixture(scope="package")
def host():
    return hosting


@pytest.fixture(scope="package")
def url(encoder):
    with running("--kb", EXAMPLES / "entities.jsonl") as (url, _):
        yield url


@pytest.fixture(scope="package")
def towns(encoder):
    return Index.build(TOWNS, encoder)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    quiet = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def page(browser):
    """It must raise no error, and ask no other server."""
    page, addresses, errors = browser.new_page(), [], []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors and all(own.startswith(("http://127.0.0.1:", "blob:")) for own in addresses)
