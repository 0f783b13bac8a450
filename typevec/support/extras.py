"""Imports of what only an extra installs."""

import importlib
from typing import Any

from typevec.errors import TypevecError


def need(module: str, extra: str, job: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TypevecError(
            f'{job} needs {module}: in typevec\'s folder, run pip install ".[{extra}]"'
        ) from error
