import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import EXAMPLES


@contextmanager
def running(*options):
    command = [sys.executable, "-m", "typevec", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if "Serving on" in line), process
        finally:
            process.terminate()


@pytest.fixture(scope="package")
def serve():
    return running


@pytest.fixture(scope="package")
def url(encoder):
    with running("--kb", EXAMPLES / "entities.jsonl") as (url, _):
        yield url
