import gzip

import h5py
import netlaw as nl
import networkx
import numpy as np
import pandas
import pytest
import torch
import xarray
from conftest import needs_data
from scipy import io, sparse
from yardstick.problems import DATA

CLEAN = "time,a,b\n0,1.5,2\n0.5,-3,\n1,4,5e-1\n"
X = np.array([[1.5, 2], [-3, np.nan], [4, 0.5]])
FRAME = pandas.DataFrame({"time": [0, 0.5, 1], "a": X[:, 0], "b": X[:, 1]})


def assert_clean(series, dt=0.5):
    np.testing.assert_array_equal(series.runs[0][..., 0], X)
    assert (series.nodes, series.dt) == (("a", "b"), dt)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t").replace("time", "Time (s)"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Recording of May\n\n" + CLEAN + "\n,,\n",
        "Recording,,\n" + CLEAN.replace(",\n", ",NA\n"),
        "time,a,b\n1,4,0.5\n0.5,-3,\n0,1.5,2\n",
        ",step,time,a,b\n0,10,0,1.5,2\n1,20,0.5,-3,\n2,30,1,4,0.5\n",
        '"time", "a", "b"\n"0", "1.5", "2"\n0.5, -3, #N/A\n1, 4, .5\n',
        "time,a,b,note\n0,1.5,2,lights on\n0.5,-3,,\n1,4,0.5,fed at 9\n",
        "node,time,x\na,0,1.5\nb,0,2\nA,0.5,-3\nb.,1,0.5\na,1,4\n",
        "# time,a,b\n0,1.5,2\n0.5,-3,nan\n1,4,0.5\n",
        "time   a   b\n  0  1.5  2\n0.5   -3 nan\n  1    4 0.5\n",
        "clock,a,b\n13:00:00,1.5,2\n13:00:00.5,-3,\n13:00:01,4,0.5\n",
        "node,time,x\na,0,1.5\nb,0,2\na,0.5,-3\nb,1,0.5\na,1,4\n",
        "date,a,b\n2024-01-31 00:00:00,1.5,2\n2024-01-31 00:00:00.5,-3,\n2024-01-31 00:00:01,4,0.5\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "s.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_clean(nl.read_series(tmp_path / "s.csv.gz"))


@pytest.mark.parametrize("style", ["%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y/%m/%d", "%B %d %Y", "%d/%m/%y %H:%M"])
def test_dates_in_any_spelling(style, tmp_path):
    FRAME.assign(time=pandas.date_range("2024-01-30", periods=3).strftime(style)).to_csv(
        tmp_path / "s.csv", index=False
    )
    assert_clean(nl.read_series(tmp_path / "s.csv"), 86400)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["day/x"], file["day/names"] = X, ["a", "b"]
        file.attrs["dt"] = 0.5


WRITERS = {
    "xlsx": lambda path: FRAME.to_excel(path, startrow=2, index=False),
    "parquet": lambda path: FRAME.set_index("time").to_parquet(path),
    "npz": lambda path: np.savez(path, signal=X, t=FRAME["time"], nodes=["a", "b"]),
    "mat": lambda path: io.savemat(
        path, {"rec": {"data": X.T, "t": [0, 0.5, 1], "names": np.array(["a", "b"], object)}}
    ),
    "h5": write_hdf5,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_every_format_gives_the_same_series_and_is_refused_when_cut(ending, tmp_path):
    WRITERS[ending](path := tmp_path / f"s.{ending}")
    assert_clean(nl.read_series(path))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=f"s.{ending} .*truncated"):
        nl.read_series(path)


@pytest.mark.parametrize(
    "value",
    [
        FRAME,
        FRAME.set_index("time"),
        FRAME[["a", "b"]].set_axis(pandas.date_range("2024-01-01", periods=3, freq="500ms")),
        FRAME.melt("time", var_name="node"),
        FRAME.melt("time", var_name="node").set_index(["time", "node"]),
        FRAME.set_index("time").set_axis(pandas.MultiIndex.from_product([["a", "b"], ["v"]]), axis=1),
        xarray.DataArray(X.T, {"cell": ["a", "b"], "time": [0, 0.5, 1]}),
        xarray.Dataset({"v": (("time", "node"), X)}, {"node": ["a", "b"], "time": [0, 0.5, 1]}),
    ],
)
def test_labelled_objects_bring_their_names_and_times(value):
    assert_clean(nl.Series(value))


def test_tensors_and_read_only_arrays_are_not_copied():
    x = X.astype(np.float32)
    assert np.shares_memory(nl.Series(torch.from_numpy(x).requires_grad_()).runs[0], x)
    x.flags.writeable = False
    assert np.shares_memory(nl.Series(x).runs[0], x)


def test_dropped_rows_stay_gaps_under_a_given_step(rng):
    frame = pandas.DataFrame(rng.random((9, 2))).drop(index=4)
    np.testing.assert_allclose(nl.Series(frame, 0.1).times[0], 0.1 * frame.index)


def test_rounded_times_give_an_even_step(rng):
    frame = pandas.DataFrame({"time": (np.arange(301) / 30).round(3), "a": rng.random(301)})
    assert nl.Series(frame).dt == pytest.approx(1 / 30)


def test_time_is_no_node_and_a_node_is_no_time(rng, tmp_path):
    x = rng.random((30, 3))
    np.savetxt(tmp_path / "s.txt", np.column_stack([0.2 * np.arange(30), x]))
    series = nl.read_series(tmp_path / "s.txt")
    assert series.dt == pytest.approx(0.2) and np.array_equal(series.runs[0][..., 0], x)
    assert nl.Series(pandas.DataFrame(x, columns=list("stu"))).nodes == ("s", "t", "u")


@pytest.mark.parametrize(
    ("header", "variables", "order"),
    [("", "xy", [0, 1, 2, 3]), ("x1,y1,x2,y2\n", None, [0, 1, 2, 3]), ("a.x,b.x,a.y,b.y\n", "xy", [0, 2, 1, 3])],
)
def test_several_variables_in_a_wide_table(header, variables, order, tmp_path):
    (tmp_path / "s.csv").write_text(header + "0.5,1.5,2.5,3.5\n" * 2)
    series = nl.read_series(tmp_path / "s.csv", variables=variables and list(variables))
    assert series.variables == ("x", "y") and (series.runs[0][0].ravel() - 0.5).tolist() == order


def test_files_are_runs_whose_nodes_are_matched_by_name(tmp_path):
    FRAME.to_csv(tmp_path / "1.csv", index=False)
    FRAME[["b", "time", "a"]].rename(columns=str.upper).to_csv(tmp_path / "2.csv", index=False)
    series = nl.read_series([tmp_path / "1.csv", tmp_path / "2.csv"])
    np.testing.assert_array_equal(series.runs[1], series.runs[0])


def test_ambiguous_arrays_and_sheets_ask(rng, tmp_path):
    np.savez(tmp_path / "s.npz", first=rng.random((2, 30, 20)), second=X)
    with pytest.raises(ValueError, match=r"first .*second.* key="):
        nl.read_series(tmp_path / "s.npz")
    with pytest.raises(ValueError, match="axes="):
        nl.read_series(tmp_path / "s.npz", key="first")
    assert len(nl.read_series(tmp_path / "s.npz", key="first", axes=["run", "time", "node"]).runs) == 2
    with pandas.ExcelWriter(tmp_path / "s.xlsx") as book:
        for name in ("May", "June"):
            FRAME.to_excel(book, sheet_name=name, index=False)
    with pytest.raises(ValueError, match="May, June"):
        nl.read_series(tmp_path / "s.xlsx")
    assert_clean(nl.read_series(tmp_path / "s.xlsx", key="June"))


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "xlsx", "parquet", "npz"])
def test_a_written_series_reads_back(ending, rng, tmp_path):
    series = nl.Series(list(rng.random((2, 5, 3, 2))), 0.25, ["v", "w"], nodes=["=1+1", "007", "a, b"])
    series.write(tmp_path / f"s.{ending}")
    again = nl.read_series(tmp_path / f"s.{ending}")
    assert (again.nodes, again.variables, again.dt) == (series.nodes, series.variables, 0.25)
    np.testing.assert_allclose(again.runs, series.runs, rtol=1e-15)


@pytest.mark.parametrize(
    "law", [nl.laws.hindmarsh_rose(np.arange(3.0)), nl.laws.rulkov(), nl.laws.flock(radius=2, delay=0.1)]
)
def test_a_written_law_reads_back(law, rng, tmp_path):
    law.write(tmp_path / "law.toml")
    network, start = dict.fromkeys(law.coupling, np.ones((3, 3))), rng.random((3, len(law.variables)))
    first, second = (
        nl.simulate(one, network, start, 0.01, 20, seed=0).runs for one in (law, nl.read_law(tmp_path / "law.toml"))
    )
    np.testing.assert_allclose(first, second, rtol=1e-9)


def test_a_law_as_latex():
    assert nl.Law({"x": "-k*x"}, {"x": "sin(x_j)"}, {"x": 0.123456789}, {"k": 2}).latex().splitlines()[1:3] == [
        r"dx_{i} &= \left[- k x_{i} + \sum_j A_{ij} \left(\sin{\left(x_{j} \right)}\right)\right] dt"
        r" + \left(0.12346\right) dW_{i,1} \\",
        "k &= 2.0",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-3", "oops"), "line 3: 'oops' in column 2"),
        (CLEAN.replace("-3,", "-3"), "line 3: 2 cells"),
        (CLEAN.replace("\n1,", "\n0.5,"), "line 4: the time"),
        ("a;b\n1,234;2\n3;4\n", "line 2: the comma"),
        ("date,a\n01/02/2024,1\n02/02/2024,2\n", "line 2: the time"),
        (CLEAN.replace("-3", "inf"), "line 3: column 2 is infinite"),
        (CLEAN.replace("-3", '"-3'), "line 3: a quotation mark"),
        ("node,time,x\n" + "".join(f"{'ab'[k % 2]},{k},1\n" for k in range(8)), "netlaw.resample"),
        ("time,well,v\n" + "".join(f"{k % 5},{k // 5},{k / 7}\n" for k in range(10)), "column 2 .* node or run"),
        ("source,target\n1,2\n", "list of links"),
        (CLEAN.replace("0.5,", "#REF!,"), "line 3: .#REF!"),
        ("", "no table"),
    ],
)
def test_broken_tables_name_the_line(text, message, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        nl.read_series(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "text",
    [
        "Source,Target\nb,c\na,b\n",
        "from;to;weight\nB;C;1\nA;B;1\n",
        ",c,b,a\na,0,0,0\nb,0,0,1\nc,0,1,0\n",
        "0,0,0\n1,0,0\n0,1,0\n",
    ],
)
def test_a_chain_has_one_direction_in_every_file(text, tmp_path):
    (tmp_path / "n.csv").write_text(text)
    matrix = nl.read_network(tmp_path / "n.csv", ["a", "b", "c"]).layers["links"]
    np.testing.assert_array_equal(matrix.toarray(), np.eye(3, k=-1))


def test_networks_in_graphml_and_mat(tmp_path):
    graph = networkx.DiGraph([("b", "c", {"kind": "gap", "weight": 2.0}), ("a", "b", {"kind": "chemical"})])
    networkx.write_graphml(graph, tmp_path / "n.graphml")
    layers = nl.read_network(tmp_path / "n.graphml", ["a", "b", "c"]).layers
    assert {kind: dict(matrix.todok()) for kind, matrix in layers.items()} == {
        "gap": {(2, 1): 2},
        "chemical": {(1, 0): 1},
    }
    io.savemat(tmp_path / "n.mat", {"links": sparse.csc_matrix(np.eye(3, k=-1)), "x": X})
    np.testing.assert_array_equal(nl.read_network(tmp_path / "n.mat").layers["links"].toarray(), np.eye(3, k=-1))


@pytest.mark.parametrize("ending", ["graphml", "csv", "xlsx"])
def test_a_written_wiring_reads_back(ending, tmp_path):
    chain = np.eye(3, k=-1)
    wiring = nl.Wiring(9 * chain, -2 * chain, 30 * chain, ("=1+1", "<b>", "c"))
    assert dict(wiring.to_networkx()["=1+1"]) == {"<b>": {"weight": -2, "score": 9}}
    wiring.write(tmp_path / f"n.{ending}")
    np.testing.assert_array_equal(
        nl.read_network(tmp_path / f"n.{ending}", wiring.nodes).layers["links"].toarray(), -2 * chain
    )


@needs_data
def test_every_reference_file_loads():
    networks = {
        "g20": 100,
        "adjacency": 118,
        "mouse_cortex": 214,
        "rossler20": None,
        "celegans": None,
        "connectome": None,
        "distance": None,
    }
    shapes = {"series": (264, 17), "scn1": (426, 383), "pm25": (8759, 36), "sim3": (200, 15), "pathology": (43, 160)}
    for path in sorted(path for path in DATA.glob("*/*") if not path.match("hf[234]*")):
        name = path.name.partition(".")[0]
        if path.parent.name in ("cells", "fish", "spikes", "rivers", "finance", "lorenz96", "nd2") or "_one" in name:
            continue
        if name in networks or path.suffix == ".npz":
            links = sum(matrix.nnz for matrix in nl.read_network(path).layers.values())
            assert links == networks.get(name) or (links and not networks.get(name))
        if name.startswith("hf"):
            assert nl.read_series(path).size == 10
        elif name.startswith("size100") or name in shapes:
            assert nl.read_series(path).runs[0].shape == (*shapes.get(name, (21, 100)), 1)
        elif name not in networks:
            assert nl.read_table(path).shape[1] in (2, 160)


@pytest.mark.parametrize(
    ("header", "nodes"),
    [
        ("time_sec,a,b", ("a", "b")),
        ("Zeit,Channel (1),Channel (2)", ("Channel (1)", "Channel (2)")),
        ("Time/s,101,205", ("101", "205")),
    ],
)
@pytest.mark.parametrize("index", [False, True])
def test_any_heading_of_the_time(header, nodes, index, rng, tmp_path):
    frame = pandas.DataFrame(
        np.column_stack([(np.arange(31) / 30).round(3), rng.random((31, 2))]), columns=header.split(",")
    )
    frame.to_csv(tmp_path / "s.csv", index=index)
    for series in (nl.read_series(tmp_path / "s.csv"), nl.Series(pandas.read_csv(tmp_path / "s.csv"))):
        assert series.nodes == nodes and series.dt == pytest.approx(1 / 30)


@pytest.mark.parametrize(
    ("text", "nodes", "dt"),
    [
        ("101,205\n1.5,2\n-3,\n4,0.5\n", ("101", "205"), 1),
        ("0,1\n1.5,2\n-3,\n4,0.5\n", None, 1),
        ("date,0,1\n2024-01-01,1.5,2\n2024-01-02,-3,\n2024-01-03,4,0.5\n", None, 86400),
        ("time,a,b\n23:59:00,1.5,2\n00:00:00,-3,\n00:01:00,4,0.5\n", ("a", "b"), 60),
    ],
)
def test_headers_of_numbers_and_clocks_at_midnight(text, nodes, dt, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    series = nl.read_series(tmp_path / "s.csv")
    np.testing.assert_array_equal(series.runs[0][..., 0], X)
    assert (series.nodes, series.dt) == (nodes, dt)


def test_variables_are_picked_by_name(rng, tmp_path):
    v, w = rng.random((2, 5, 2))
    (series := nl.Series(np.stack([v, w], 2), variables=["v", "w"])).write(tmp_path / "long.csv")
    series.write(tmp_path / "whole.npz")
    np.savez(tmp_path / "apart.npz", v=v, w=w)
    pandas.DataFrame(np.hstack([v, w]), columns=["v1 (mV)", "v2 (mV)", "w1 (nA)", "w2 (nA)"]).to_csv(
        tmp_path / "wide.csv"
    )
    pivoted = nl.read_table(tmp_path / "long.csv").pivot(index="time", columns="node", values=["v", "w"])
    found = [nl.read_series(path, variables=["w", "v"]) for path in tmp_path.iterdir()]
    for one in (*found, nl.Series(pivoted, variables=["w", "v"])):
        np.testing.assert_allclose(one.runs[0], np.stack([w, v], 2))


def test_an_array_is_labelled_from_its_own_group(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        for group, dt, names in (("first", 0.5, ["a", "b"]), ("second", 9, ["c", "d"])):
            file[f"{group}/x"], file[f"{group}/names"] = X, names
            file[group].attrs["dt"] = dt
    with pytest.raises(ValueError, match="key="):
        nl.read_series(tmp_path / "s.h5")
    assert_clean(nl.read_series(tmp_path / "s.h5", key="first/x"))


@pytest.mark.parametrize(
    "network",
    [
        networkx.DiGraph([(2, 3, {"weight": 2}), (1, 2, {"weight": 2})]),
        pandas.DataFrame({"Source": [1, 0], "Target": [2, 1], "Weight": 2}),
        pandas.DataFrame(2 * np.eye(3, k=-1)).loc[[2, 0, 1], [1, 2, 0]],
        "1.000000e+00 2.000000e+00 2\n0.000000e+00 1.000000e+00 2\n",
        "source,target,type,w\n1,2,Directed,2\n2,3,Directed,2\n",
    ],
)
def test_numbered_nodes_keep_their_order_and_weights(network, tmp_path):
    if isinstance(network, str):
        (tmp_path / "n.txt").write_text(network)
        network = nl.read_network(tmp_path / "n.txt", 3)
    following = nl.simulate(nl.Law({"x": 0}, {"x": "x_j"}, discrete=True), network, [1, 10, 100], steps=1).runs[0][1]
    assert following.ravel().tolist() == [0, 2, 20]


def test_an_edge_list_loses_no_direction_and_no_numbers(tmp_path):
    (tmp_path / "n.csv").write_text("Source,Target,Type\n0,1,Undirected\n")
    assert nl.read_network(tmp_path / "n.csv").layers["links"].toarray().tolist() == [[0, 1], [1, 0]]
    (tmp_path / "n.csv").write_text("source,target,gain\n0,1,0.3\n")
    with pytest.raises(ValueError, match="'gain'; head them weight"):
        nl.read_network(tmp_path / "n.csv")
