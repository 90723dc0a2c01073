"""Files and objects that are easy to misread. Each stands for a kind."""

import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import h5py
import hdf5storage
import mne
import netlaw as nl
import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pynwb
import pytest
from scipy import sparse

X = np.random.default_rng(0).normal(size=(40, 3)).round(3)
TIMES = np.arange(40) / 10
FRAME = pd.DataFrame(X, TIMES, list("abc"))
CHAIN = np.array([[0, 0, 0], [2.0, 0, 0], [0, 3, 0]])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="a.csv"):
    with open(name, "w") as file:
        file.write(text)
    return name


def table(header, lead=lambda k: ""):
    return written(header + "\n" + "".join(lead(k) + ",".join(map(str, row)) + "\n" for k, row in enumerate(X)))


def assert_is_x(series, dt=0.1, runs=1):
    assert series.dt == pytest.approx(dt) and len(series.runs) == runs
    np.testing.assert_allclose(series.runs[-1][..., 0], X)


def matrix(network, n=3):
    """By one step of a map, from each node's unit state."""
    law = nl.Law({"x": "0"}, {"x": "x_j"}, discrete=True)
    return np.stack(nl.simulate(law, network, np.eye(n)[..., None], steps=1, runs=n).runs)[:, 1, :, 0].T


@pytest.mark.parametrize(
    ("header", "lead", "dt"),
    [
        ("time,a,b,c", lambda k: f"00:{k / 10:04.1f},", 0.1),
        ("frame,time_s,a,b,c", lambda k: f"{k},{k / 10},", 0.1),
        ("a,Index,c", lambda k: "", 1),
        ("time,a,,c", lambda k: f"{k},", 1),
        ("time,ROI (1),bg,c", lambda k: f"{k},", 1),
        ("t,time,b,c", lambda k: f"{k},", 1),
        ("time,a,b,c\ns,mV,mV,mV", lambda k: f"{k / 10},", 0.1),
    ],
)
def test_headers(header, lead, dt):
    assert_is_x(nl.read_series(table(header, lead)), dt)


def test_a_clock_in_the_last_column_is_not_a_node():
    np.savetxt("a.csv", np.column_stack([X, TIMES]), delimiter=",")
    try:
        assert_is_x(nl.read_series("a.csv"))
    except ValueError as error:
        assert "time" in str(error)


def test_a_row_of_separators_between_samples_is_a_lost_sample_or_a_question():
    FRAME.mask(FRAME.index.to_series() == 0.5, axis=0).to_csv("a.csv", index=False)
    try:
        assert len(nl.read_series("a.csv").runs[0]) == 40
    except ValueError as error:
        assert "line 7" in str(error)


def test_runs_joined_by_pandas():
    assert_is_x(nl.Series(pd.concat([FRAME, FRAME], keys=["first", "second"])), runs=2)


def test_runs_in_merged_cells():
    pd.concat([FRAME, FRAME], keys=[1, 2], names=["run", "time"]).to_excel("a.xlsx")
    assert_is_x(nl.read_series("a.xlsx"), runs=2)


def test_each_hdf5_dataset_has_its_own_step():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("calcium", data=X).attrs["dt"] = 0.1
        file.create_dataset("voltage", data=np.tile(X, (9, 1))).attrs["dt"] = 0.001
        file["note"] = np.bytes_("5 µm".encode())
    assert_is_x(nl.read_series("a.h5", key="calcium"))


def test_dates_in_an_array_file_are_seconds():
    np.savez("a.npz", x=X, time=pd.date_range("2024", periods=40, freq="100ms").to_numpy())
    assert_is_x(nl.read_series("a.npz"))


@pytest.mark.parametrize("ending", ["csv", "npz"])
@pytest.mark.parametrize(
    "options",
    [
        {"dt": 0.1, "variables": ["T", "P"]},
        {"dt": 0.1, "inputs": {"u": TIMES**2}},
        {"discrete": True},
        {"times": 1.7e9 + np.arange(40) / 32_000},
    ],
)
def test_a_written_series_comes_back_whole(options, ending):
    series = nl.Series(np.stack([X, -X], 2), **options)
    series.write(f"a.{ending}")
    back = nl.read_series(f"a.{ending}")
    assert (back.variables, list(back.inputs), back.discrete) == (
        series.variables,
        list(series.inputs),
        series.discrete,
    )
    np.testing.assert_allclose(back.runs[0], series.runs[0])


def test_axes_named_source_and_target():
    named = pd.DataFrame(CHAIN.T, pd.Index(list("abc"), name="source"), pd.Index(list("abc"), name="target"))
    np.testing.assert_array_equal(matrix(named), CHAIN)


def test_a_default_weight_in_graphml():
    graph = nx.DiGraph([("a", "b"), ("b", "c", {"weight": 3.0})], edge_default={"weight": 2.0})
    nx.write_graphml(graph, "a.graphml")
    np.testing.assert_array_equal(matrix(nl.read_network("a.graphml")), CHAIN)


def test_a_column_of_signs():
    network = nl.read_network(written("source,target,sign\na,b,+\nb,c,-\n"))
    np.testing.assert_array_equal(matrix(network), [[0, 0, 0], [1, 0, 0], [0, -1, 0]])


def test_long_numbers_are_names():
    assert nl.read_network(written("source,target\n51234567,51234570\n")).size == 2


def test_sparse_forms():
    np.testing.assert_array_equal(matrix(sparse.dok_array(CHAIN)), CHAIN)
    sparse.save_npz("a.npz", sparse.csr_array(CHAIN))
    np.testing.assert_array_equal(matrix(nl.read_network("a.npz")), CHAIN)


@pytest.mark.parametrize(
    ("header", "lead", "dt", "unit"),
    [
        ("Frame,Zeit,a,b,c", lambda k: f"{k},{k / 10},", 0.1, ""),
        ("Time [ms],a,b,c", lambda k: f"{100 * k},", 100, "ms"),
        ("elapsed,a,b,c", lambda k: f"0 days 00:00:{k / 10:04.1f},", 0.1, "s"),
        ("time (mm:ss),a,b,c", lambda k: f"{k // 6}:{k % 6}0,", 10, "s"),
        ("time (hh:mm),a,b,c", lambda k: f"{k // 6}:{k % 6}0,", 600, "s"),
        ("time_s,time_ms,a,b,c", lambda k: f"{k / 10},{100 * k},", 0.1, "s"),
        ("time,run,trial,T", lambda k: f"{k},", 1, ""),
        ("a,b,c", lambda k: f'"{k + 1}",', 1, ""),
    ],
)
def test_clocks_with_their_units(header, lead, dt, unit):
    series = nl.read_series(table(header, lead))
    assert_is_x(series, dt)
    assert series.time_unit == unit


@pytest.mark.parametrize(
    ("header", "lead", "option", "answer"),
    [
        ("time,a,b,c", lambda k: f"{k // 6}:{k % 6}0,", "dt=", {"dt": 1}),
        ("time,b,c", lambda k: "", "time=", {"time": False}),
        ("Zeit,a,b,c", lambda k: f"{k + k * k / 50},", "time=", {"time": "Zeit"}),
        ("time,well,a,b,c", lambda k: f"{k % 20},{'AB'[k // 20]},", "run=", {"run": "well"}),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_it(header, lead, option, answer):
    with pytest.raises(ValueError, match=option):
        nl.read_series(table(header, lead))
    np.testing.assert_allclose(np.concatenate(nl.read_series("a.csv", **answer).runs)[..., 0], X)


def test_a_series_says_how_it_was_read():
    FRAME.assign(frame=range(40), remark="fine", u=TIMES**2).to_csv("a.csv", index_label="t (s)", encoding="utf-16")
    with pytest.raises(ValueError, match="encoding="):
        nl.read_series("a.csv")
    series = nl.read_series("a.csv", encoding="utf-16", inputs=["u"])
    assert_is_x(series)
    np.testing.assert_allclose(series.inputs["u"][0][:, 2], TIMES**2)
    for words in ("0.1 s apart", "The time is the column 't (s)'", "Left out: the column 'frame', the column 'remark'"):
        assert words in str(series)


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "xlsx", "parquet", "npz", "npy"])
@pytest.mark.parametrize("size", [1, 3])
def test_all_that_a_series_holds_is_written(ending, size, rng):
    times = [1.7e9 + np.arange(30) + 0.03 * rng.random(30) for _ in range(2)]
    series = nl.Series(
        list(rng.normal(size=(2, 30, size, 3))),
        variables=["time", "node", "T"],
        nodes=["'=x", "#N/A", "1e3"][:size],
        times=times,
        inputs={"run": list(rng.random((2, 30, size))), "u": list(rng.random((2, 30)))},
        discrete=True,
        time_unit="ms",
    )
    series.runs[0][4] = np.nan
    series.write(f"a.{ending}")
    back = nl.read_series(f"a.{ending}")
    for name in ("runs", "times", "nodes", "variables", "inputs", "discrete", "time_unit"):
        np.testing.assert_equal(getattr(back, name), getattr(series, name), name)


def test_an_npy_file_is_still_the_plain_array():
    nl.Series(X, 0.1, nodes=list("abc")).write("a.npy")
    np.testing.assert_array_equal(np.load("a.npy", "r")[..., 0], X)


@pytest.mark.parametrize("nodes", [["a", "b\nc", "d"], [" a", "b", "c"], ["2", "0", "1"]])
def test_a_table_refuses_names_that_it_cannot_hold(nodes):
    series = nl.Series(X, nodes=nodes)
    with pytest.raises(ValueError, match=r"cannot write a\.csv"):
        series.write("a.csv")
    series.write("a.npz")
    assert nl.read_series("a.npz").nodes == series.nodes


def test_links_pipes_and_modes_survive_a_write():
    series = nl.Series(X)
    Path("kept.csv").touch(0o600)
    Path("link.csv").symlink_to("kept.csv")
    series.write("link.csv")
    assert Path("link.csv").is_symlink() and Path("kept.csv").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe.csv")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe.csv").read_text)
        series.write("pipe.csv")
        assert received.result(20) == Path("kept.csv").read_text()
    assert Path("pipe.csv").is_fifo()


def test_a_stray_cell_costs_no_memory():
    book = openpyxl.Workbook()
    for row in (["time", *"abc"], *np.column_stack([TIMES, X]).tolist()):
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save("a.xlsx")
    tracemalloc.start()
    with pytest.raises(ValueError, match="line 1048576"):
        nl.read_series("a.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7


@pytest.mark.parametrize(
    "names", [np.array(["ab", "cd", "ef"], object), np.array([list("ab"), list("cd"), list("ef")])]
)
def test_matlab_7_3(names):
    hdf5storage.savemat(
        "a.mat", {"x": X, "fs": 10.0, "D": np.ones((3, 3)), "names": names}, store_python_metadata=False
    )
    with h5py.File("a.mat", "a") as file:  # A sparse matrix, as MATLAB stores it.
        group, matrix = file.create_group("A"), sparse.csc_array(CHAIN)
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(3))
        group.update(data=matrix.data, ir=matrix.indices.astype("u8"), jc=matrix.indptr.astype("u8"))
    series, network = nl.read_series("a.mat"), nl.read_network("a.mat")
    assert_is_x(series)
    np.testing.assert_array_equal(network.layers["links"].toarray(), CHAIN)
    assert series.nodes == network.nodes == ("ab", "cd", "ef")


def test_hdf5_links_and_attributes():
    with h5py.File("a.h5", "w") as file:
        file["clock/seconds"] = TIMES
        file.create_dataset("day/x", data=X).attrs["names"] = list("abc")
        file["day/time"], file["day/loop"] = h5py.SoftLink("/clock/seconds"), file
    series = nl.read_series("a.h5")
    assert_is_x(series)
    assert series.nodes == tuple("abc")


def test_nwb_with_its_conversion_and_trials():
    content = pynwb.NWBFile("a test", "1", datetime(2024, 1, 1, tzinfo=UTC))
    counts = np.round(1000 * np.vstack([X, X, X])).astype(np.int16)
    content.add_acquisition(pynwb.TimeSeries(name="v", data=counts, unit="V", conversion=1e-3, rate=10.0))
    content.add_stimulus(pynwb.TimeSeries(name="light", data=[0.0, 1.0], unit="lx", timestamps=[0.0, 9.0]))
    for start in (0.0, 8.0):
        content.add_trial(start_time=start, stop_time=start + 4)
    with pynwb.NWBHDF5IO("a.nwb", "w") as file:
        file.write(content)
    series = nl.read_series("a.nwb", inputs=["light"])
    assert_is_x(series, runs=2)
    assert series.inputs["light"][1][:, 0].tolist() == [0] * 10 + [1] * 30
    assert "40 samples outside the trials" in str(series)
    assert len(nl.read_series("a.nwb", run=False).runs[0]) == 120


def test_mne_raw_and_epochs():
    info = mne.create_info([*"abc", "broken", "STI"], 10, ["eeg"] * 4 + ["stim"])
    info["bads"] = ["broken"]
    data = np.vstack([X.T, np.zeros((2, 40))])
    raw, epochs = mne.io.RawArray(data, info, verbose="error"), mne.EpochsArray([data] * 2, info, verbose="error")
    raw.save("a_raw.fif", fmt="double", verbose="error")
    epochs.save("a-epo.fif", fmt="double", verbose="error")
    for series, runs in (
        (nl.Series(raw), 1),
        (nl.Series(epochs), 2),
        (nl.read_series("a_raw.fif"), 1),
        (nl.read_series("a-epo.fif"), 2),
    ):
        assert_is_x(series, runs=runs)
        assert series.nodes == tuple("abc") and "'broken' (marked bad)" in str(series)
    raw.annotations.append(1, 0.5, "BAD_blink")
    assert np.isnan(nl.Series(raw, inputs=["STI"]).runs[0]).any((1, 2)).sum() == 5
