import ast
from graphlib import TopologicalSorter

import pytest
from support import PACKAGE

MODULES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts): file
    for file in PACKAGE.rglob("*.py")
    if file.parent != PACKAGE or not file.name.startswith("_")
}


def imports(file):
    """Also those inside functions, and those for type checking."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("typevec."):
            module = node.module.removeprefix("typevec.")
            yield from MODULES.keys() & {module, *(f"{module}.{n.name}" for n in node.names)}


@pytest.mark.parametrize("depth", [1, 3])
def test_imports_form_no_cycle_among_packages_or_among_modules(depth):
    def part(module):
        return ".".join(module.split(".")[:depth])

    graph = TopologicalSorter()
    for module, file in MODULES.items():
        graph.add(part(module), *{*map(part, imports(file))} - {part(module)})
    order = list(graph.static_order())
    assert order.index(part("index.index")) < order.index(part("linking.linker"))
