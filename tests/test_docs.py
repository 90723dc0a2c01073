import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if "```python" in page.read_text(encoding="utf-8")]
)
def test_the_examples_run_and_write_their_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    plt.close("all")
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r'"(\w+\.[a-z]+)"', code))


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    for target in re.findall(r"\]\(([\w./]+)[#)]", PAGES[name].read_text(encoding="utf-8")):
        assert (PAGES[name].parent / target).is_file()
