import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import netlaw as nl
import numpy as np
import pandas
import pytest

CLEAN = "time,a,b\n0,1.5,2\n0.5,-3,\n1,4,5e-1\n"
LAW = '[own]\nx = "-k*x"\n[coupling]\nx = "0.8*x_j"\n[noise]\nx = 1\n[parameters]\nk = 2\n'
COMMAND = Path(sys.executable).with_name("netlaw")


def netlaw(folder, line):
    return subprocess.run([COMMAND, *line.split()], cwd=folder, capture_output=True, text=True, timeout=120)


def test_the_commands_in_a_row(tmp_path):
    (tmp_path / "law.toml").write_text(LAW)
    (tmp_path / "net.csv").write_text("source,target\n=1+1,b\nb,c\n")
    made = netlaw(
        tmp_path, "simulate law.toml --network net.csv --dt 0.01 --steps 200000 --every 10 --seed 1 --out s.csv --json"
    )
    assert json.loads(made.stdout)["samples"] == 20001
    found = json.loads(
        netlaw(tmp_path, "discover s.csv --network net.csv --out found.toml --save l.netlaw --json").stdout
    )
    assert found["explained"]
    np.testing.assert_allclose([row["value"] for row in found["estimates"]], [-2, 0.8, 1], rtol=0.1)
    assert float(nl.read_law(tmp_path / "found.toml").own["x"].subs("x", 1)) == pytest.approx(-2, rel=0.1)
    assert "explains the record" in netlaw(tmp_path, "show l.netlaw").stdout
    fitted = json.loads(netlaw(tmp_path, "fit law.toml s.csv --network net.csv --states states.npz --json").stdout)
    assert fitted["law"]["parameters"]["k"] == pytest.approx(2, rel=0.1) and (tmp_path / "states.npz").exists()

    (tmp_path / "x0.csv").write_text("node,x\nc,3\nb,2\n=1+1,1\n")
    netlaw(tmp_path, "simulate l.netlaw --x0 x0.csv --steps 3 --out again.npy")
    assert np.load(tmp_path / "again.npy")[0, :, 0].tolist() == [1, 2, 3]

    printed = netlaw(tmp_path, "reconstruct s.csv --out links.csv --truth net.csv --report r.html --seed 1 --threads 1")
    assert "auroc = 1.0000" in printed.stdout and "data:image/png" in (tmp_path / "r.html").read_text()
    links = pandas.read_csv(tmp_path / "links.csv")
    assert list(links) == ["source", "target", "weight", "score", "low", "high", "delay", "q", "stability"]
    assert sorted(zip(links["source"], links["target"], strict=True)) == [("'=1+1", "b"), ("b", "c")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("s.csv --out s.csv", "overwritten"),
        ("s.csv", "16 steps"),
        ("s.csv --out l.npy", ".graphml"),
    ],
)
def test_errors_have_no_traceback_and_lose_nothing(arguments, message, tmp_path):
    (tmp_path / "s.csv").write_text(CLEAN)
    result = netlaw(tmp_path, f"reconstruct {arguments}")
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "s.csv").read_text() == CLEAN


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_failed_write_costs_neither_the_result_nor_other_files(rng, tmp_path):
    x = 1e-12 * rng.normal(size=(400, 2))
    pandas.DataFrame({"a": x[:, 0], "b": x[:, 1], "clock": np.arange(400) / 4}).to_csv(tmp_path / "s.csv", index=False)
    (tmp_path / "full.csv").symlink_to("/dev/full")
    result = netlaw(tmp_path, "discover s.csv --time clock --json --out full.csv --save l.netlaw")
    assert result.returncode == 1 and "cannot write full.csv" in result.stderr
    printed, saved = json.loads(result.stdout), nl.load(tmp_path / "l.netlaw")
    assert [row["error"] for row in printed["estimates"]] == [estimate.error for estimate in saved.estimates]
    assert "The time is the column 'clock'." in printed["reading"]


@pytest.mark.parametrize("command", ["", "demo", "simulate", "discover", "reconstruct", "show"])
def test_each_help_has_an_example(command, tmp_path):
    assert f"Example: netlaw {command}" in netlaw(tmp_path, f"{command} --help").stdout


@pytest.mark.parametrize(
    ("imported", "spared"), [("from netlaw import *", "torch"), ("import netlaw._cli.commands", "numpy")]
)
def test_heavy_libraries_load_only_when_needed(imported, spared):
    assert (
        subprocess.run(
            [sys.executable, "-c", f"import sys; {imported}; sys.exit({spared!r} in sys.modules)"]
        ).returncode
        == 0
    )


@pytest.mark.parametrize(
    "line",
    [
        "simulate law.toml --dt 0.1 --steps 1000000000000 --every 100000000000 --out o.csv",
        "reconstruct s.npy --out o.csv",
    ],
)
def test_a_long_job_shows_a_bar_on_a_terminal_and_stops_at_ctrl_c(line, rng, tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "law.toml").write_text('[own]\nx = "-x"')
    np.save(tmp_path / "s.npy", rng.normal(size=(3000, 2000)))
    screen, terminal = pty.openpty()
    job = subprocess.Popen(
        [COMMAND, *line.split()],
        cwd=tmp_path,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    try:
        shown = b""
        while b"%" not in shown:
            shown += os.read(screen, 4096)
        time.sleep(0.2)
        job.send_signal(signal.SIGINT)
        assert job.wait(20) == 130 and not (tmp_path / "o.csv").exists()
    finally:
        job.kill()
        os.close(screen)
