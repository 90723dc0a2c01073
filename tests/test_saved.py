"""Saved results. Each file in tests/saved stays as it is, for later releases to open."""

import json
import re
import zipfile
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest

SAVED = Path(__file__).parent / "saved"
FILES = sorted(path.stem for path in SAVED.glob("*.netlaw"))


def numbers(found):
    """What a user can get out of a result, by name. numbers-1.npz holds these as release 0.1.0 gave them."""
    rng, out = np.random.default_rng(0), {"table": found.table().select_dtypes("number").to_numpy(float)}
    if isinstance(found, nl.Wiring):
        size, variables = found.scores.shape[0], 2 if found.nodes and found.nodes[0] == "two" else 1
        out["table"] = found.table()[["weight", "score"]].to_numpy(float)
        out["forecast"] = found.forecast(0.3 * rng.normal(size=(60, size, variables)), 3)
        out["coupling"] = [found.coupling(j, i, np.linspace(-4, 4, 7)) for i in range(size) for j in range(size)]
    elif isinstance(found, nl.Spread):
        out["predict"] = found.predict()
    else:
        start = rng.normal(size=(len(found.network.layers["links"].toarray()), len(found.law.variables)))
        out["forecast"] = found.forecast(start, 3, runs=2, seed=0).runs
    if isinstance(found, nl.Flock):
        out["networks"] = found.networks.kernel("alignment", np.linspace(0.1, 2, 5))
    elif getattr(found, "networks", None):
        x = np.linspace(-2, 2, 5)[:, None]
        out["networks"] = [found.networks.own(x), found.networks.coupling(x, -x), found.networks.noise(x)]
    for axes in found.plot().axes:
        if axes.lines:
            out[axes.get_title()] = np.concatenate([np.ravel(line.get_data()).astype(float) for line in axes.lines])
    return out


@pytest.mark.parametrize("name", FILES)
def test_an_old_file_gives_its_old_numbers_also_when_saved_again(name, tmp_path):
    first = nl.load(SAVED / f"{name}.netlaw")
    first.save(tmp_path / "again")
    second = nl.load(tmp_path / "again")
    assert str(second) == str(first)
    with np.load(SAVED / "numbers-1.npz") as old:
        expected = {key.partition(": ")[2]: old[key] for key in old if key.startswith(f"{name}: ")}
    assert expected
    found = numbers(second)
    for key, values in expected.items():
        # Noise is drawn in single precision, whose last bits differ among the cores.
        tolerance = 1e-9 if isinstance(first, nl.Wiring) else 1e-4
        np.testing.assert_allclose(found[key], values, rtol=tolerance, atol=tolerance, err_msg=key)


def test_the_manual_names_every_field():
    from netlaw._io.schema import SCHEMAS

    pending, fields = list(SCHEMAS.values()), set()
    for schema in pending:
        fields |= set(schema) if isinstance(schema, dict) else set()
        pending += schema.values() if isinstance(schema, dict) else [] if isinstance(schema, str) else schema
    assert fields <= set(re.findall(r"`(\w+)`", (SAVED.parents[1] / "docs/saved.md").read_text()))


def archive(path, manifest, data=b""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("manifest.json", json.dumps(manifest))
        file.writestr("arrays.bin", data)
    return path


def test_truncated_and_newer_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes((SAVED / "law-1.netlaw").read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        nl.load(tmp_path / "cut")
    with pytest.raises(ValueError, match="upgrade"):
        nl.load(archive(tmp_path / "new", {"version": 3}))


def test_one_array_listed_many_times_is_refused(tmp_path):
    listed = [{"kind": "array", "type": "<f8", "shape": [10**6], "offset": 0}] * 500
    content = {"kind": "Wiring", "fields": {"scores": listed}}
    with pytest.raises(ValueError, match="more array content than it holds"):
        nl.load(archive(tmp_path / "bomb", {"version": 1, "content": content}, bytes(8 * 10**6)))


@pytest.mark.parametrize(
    "content",
    [{"kind": "formula", "fields": {"text": "open('ran', 'w')"}}, {"kind": "Popen", "fields": {"args": "touch ran"}}],
)
def test_code_in_a_saved_file_is_not_run(content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="damaged"):
        nl.load(archive("bad", {"version": 1, "content": content}))
    assert not Path("ran").exists()


def test_code_in_a_saved_law_is_not_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nl.load(SAVED / "law-1.netlaw").save("law")
    with zipfile.ZipFile("law") as file:
        manifest, data = json.loads(file.read("manifest.json")), file.read("arrays.bin")
    manifest["content"]["law"]["own"]["x"] = "open('ran', 'w')"
    with pytest.raises(ValueError, match="unknown function"):
        nl.load(archive("bad", manifest, data))
    assert not Path("ran").exists()


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(TypeError):
        nl.Wiring(np.eye(2), np.eye(2), settings={"unsaveable": object()}).save(tmp_path / "kept")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
