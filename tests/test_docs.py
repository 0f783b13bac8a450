import re
import shlex
import shutil

import pytest
from support import EXAMPLES, read_csv, read_jsonl


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    page = (EXAMPLES.parent / "docs/python.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    assert names["link"].entity == "Paris" and names["links"]["entity"].to_pylist() == ["Lyon"]
    assert "[('Lyon', 0." in capsys.readouterr().out


@pytest.mark.parametrize("page", ["tables", "plain-text"])
def test_a_page_of_commands_runs(page, cli, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    text = (EXAMPLES.parent / f"docs/{page}.md").read_text("utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
        cli(*shlex.split(line)[1:])
    if page == "tables":
        linked = [row["entity"] for row in read_csv("linked.csv")]
        assert linked == ["gr-ut", "sp-il", "stl", "slc", "po-me", "", ""]
        assert [own["aliases"] for own in read_jsonl(tmp_path / "new.jsonl")] == [["Ft. Collins"]]
        assert len({row["cluster"] for row in read_csv("grouped.csv")}) == 6
    else:
        counts = {row["entity_name"]: row["count"] for row in read_csv("counts.csv")}
        assert counts == {"Siemens": "1", "Brazil": "2", "Björn Borg": "2", "Zürich": "1"}
