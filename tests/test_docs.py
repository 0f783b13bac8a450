import re

from support import EXAMPLES


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    page = (EXAMPLES.parent / "docs/python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["link"].entity == "Paris" and names["links"]["entity"].to_pylist() == ["Lyon"]
    assert "[('Lyon', 0." in capsys.readouterr().out
