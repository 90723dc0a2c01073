import doctest
import inspect
import re
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if "```python" in page.read_text(encoding="utf-8")]
)
def test_the_examples_run_and_write_their_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name].read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r'"(\w+\.[a-z]+)"', code))


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    for target in re.findall(r"\]\(([\w./]+)[#)]", PAGES[name].read_text(encoding="utf-8")):
        assert (PAGES[name].parent / target).is_file()


PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (nl, nl.kernels, nl.laws)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"nl": nl, "np": np, "Path": Path}):
        runner.run(example)
    assert runner.tries and not runner.failures
    assert inspect.isclass(PUBLIC[name]) or "Returns:" in PUBLIC[name].__doc__


def test_every_public_signature_can_be_inspected():
    """Notebooks show them, and an annotation may name a library that is imported only when it is needed."""
    classes = filter(inspect.isclass, PUBLIC.values())
    methods = [method for owner in classes for _, method in inspect.getmembers(owner, inspect.isfunction)]
    functions = [*filter(inspect.isfunction, PUBLIC.values()), *methods]
    assert nl.Wiring.table in functions
    assert all(isinstance(inspect.signature(function), inspect.Signature) for function in functions)
