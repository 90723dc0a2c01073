import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import netlaw as nl
import numpy as np
import pandas
import pytest

CLEAN = "time,a,b\n0,1.5,2\n0.5,-3,\n1,4,5e-1\n"
LAW = '[own]\nx = "-k*x"\n[coupling]\nx = "0.8*x_j"\n[noise]\nx = 1\n[parameters]\nk = 2\n'


def netlaw(folder, *arguments):
    command = [Path(sys.executable).with_name("netlaw"), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t").replace("time", "Time (s)"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Recording of May\n\n" + CLEAN + "\n,,\n",
        "Recording,,\n" + CLEAN.replace(",\n", ",NA\n"),
        "node,time,x\na,0,1.5\nb,0,2\na,0.5,-3\nb,1,0.5\na,1,4\n",
        "date,a,b\n2024-01-31 00:00:00,1.5,2\n2024-01-31 00:00:00.5,-3,\n2024-01-31 00:00:01,4,0.5\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "s.csv.gz").write_bytes(gzip.compress(text.encode()))
    series = nl.read_series(tmp_path / "s.csv.gz")
    np.testing.assert_array_equal(series.runs[0][..., 0], [[1.5, 2], [-3, np.nan], [4, 0.5]])
    assert (series.nodes, series.dt) == (("a", "b"), 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-3", "oops"), "line 3: 'oops' in column 2"),
        (CLEAN.replace("-3,", "-3"), "line 3: 2 cells"),
        (CLEAN.replace("\n1,", "\n0.5,"), "line 4: the time"),
        ("a;b\n1,234;2\n3;4\n", "line 2: the comma"),
        ("date,a\n01/02/2024,1\n02/02/2024,2\n", "line 2: the time"),
        ("", "no table"),
    ],
)
def test_broken_tables_name_the_line(text, message, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        nl.read_series(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "text", ["Source,Target\nb,c\na,b\n", ",c,b,a\na,0,0,0\nb,0,0,1\nc,0,1,0\n", "0,0,0\n1,0,0\n0,1,0\n"]
)
def test_a_chain_has_one_direction_in_every_file(text, tmp_path):
    (tmp_path / "n.csv").write_text(text)
    matrix = nl.read_network(tmp_path / "n.csv", ["a", "b", "c"]).layers["links"]
    np.testing.assert_array_equal(matrix.toarray(), np.eye(3, k=-1))


def test_the_three_commands_in_a_row(tmp_path):
    (tmp_path / "law.toml").write_text(LAW)
    (tmp_path / "net.csv").write_text("source,target\na,b\nb,c\n")
    made = netlaw(
        tmp_path,
        "simulate",
        "law.toml",
        "--network",
        "net.csv",
        "--dt",
        "0.1",
        "--steps",
        "20000",
        "--seed",
        "1",
        "--out",
        "s.csv",
    )
    assert made.returncode == 0, made.stderr
    assert (
        "explains the record" in netlaw(tmp_path, "discover", "s.csv", "--network", "net.csv", "--out", "e.csv").stdout
    )
    np.testing.assert_allclose(pandas.read_csv(tmp_path / "e.csv")["value"], [-2, 0.8, 1], rtol=0.1)

    (tmp_path / "s.csv").write_text((tmp_path / "s.csv").read_text().replace(",a,", ",=1+1,"))
    netlaw(tmp_path, "reconstruct", "s.csv", "--out", "links.csv")
    links = pandas.read_csv(tmp_path / "links.csv")
    assert list(links) == ["source", "target", "weight", "score"]
    assert sorted(zip(links["source"], links["target"], strict=True)) == [("'=1+1", "b"), ("b", "c")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent.csv"], "absent.csv"), (["s.csv", "--out", "s.csv"], "overwritten"), (["s.csv"], "16 steps")],
)
def test_errors_have_no_traceback_and_lose_nothing(arguments, message, tmp_path):
    (tmp_path / "s.csv").write_text(CLEAN)
    result = netlaw(tmp_path, "reconstruct", *arguments)
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "s.csv").read_text() == CLEAN


def test_only_neural_work_loads_torch():
    code = "import sys; from netlaw import *; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("name", ["law", "neural", "wiring", "nips"])
def test_files_of_format_1_open_whole_and_survive_another_save(name, tmp_path):
    """Each holds a fit to the chain a -> b -> c under x' = 0.5 x + 0.4 sum x_j + noise."""
    first = nl.load(Path(__file__).parent / "saved" / f"{name}-1.netlaw")
    first.save(tmp_path / "again")
    second = nl.load(tmp_path / "again")
    assert str(second) == str(first)
    start = np.tile([1.0, 0, -1], (8, 1))
    if isinstance(second, nl.Wiring):
        np.testing.assert_array_equal(second.links().toarray(), np.eye(3, k=-1))
        following = second.forecast(start, 1)[0]
    else:
        following = np.mean(second.forecast(start[-1], 1, runs=4000, seed=0).runs, 0)[1, :, 0]
    np.testing.assert_allclose(following, [0.5, 0.4, -0.5], atol=0.1)
    if name == "neural":
        assert second.networks.own([1.0])[0] == pytest.approx(0.5, abs=0.1)


def test_truncated_and_newer_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes((Path(__file__).parent / "saved/law-1.netlaw").read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        nl.load(tmp_path / "cut")
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("manifest.json", '{"version": 2}')
    with pytest.raises(ValueError, match="upgrade"):
        nl.load(tmp_path / "new")
