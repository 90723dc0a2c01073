"""How results are shown, and that saved ones hold what was fitted."""

import base64
import html.parser
import re
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest
from scipy import sparse

SAVED = Path(__file__).parent / "saved"
KINDS = ["law", "neural", "joint", "wiring", "nips", "flock", "spread", "paper"]


def reloaded(name, folder):
    first = nl.load(SAVED / f"{name}-1.netlaw")
    first.save(folder / "again")
    second = nl.load(folder / "again")
    assert str(second) == str(first)
    return second


@pytest.mark.parametrize("name", KINDS[:5])
def test_laws_and_wirings_of_format_1_open_whole(name, tmp_path):
    """Each holds a fit to the chain a -> b -> c under x' = 0.5 x + 0.4 sum x_j + noise."""
    found, start = reloaded(name, tmp_path), np.tile([1.0, 0, -1], (8, 1))
    if isinstance(found, nl.Wiring):
        np.testing.assert_array_equal(found.links().toarray(), np.eye(3, k=-1))
        following = found.forecast(start, 1)[0]
    else:
        following = np.mean(found.forecast(start[-1], 1, runs=4000, seed=0).runs, 0)[1, :, 0]
    np.testing.assert_allclose(following, [0.5, 0.4, -0.5], atol=0.1)
    if name == "neural":
        assert found.networks.own([1.0])[0] == pytest.approx(0.5, abs=0.1)


def test_a_flock_of_format_1_opens_whole(tmp_path):
    """It holds a neural fit to six animals with the alignment 0.5."""
    found = reloaded("flock", tmp_path)
    assert float(found.kernels["alignment"].subs("rho", 1)) == pytest.approx(0.5, rel=0.15)
    assert found.networks.kernel("alignment", np.ones(1))[0] == pytest.approx(0.5, rel=0.3)
    assert np.isfinite(found.predict(nl.Series(found.sample, found.dt), 2)[-1]).all()


@pytest.mark.parametrize("name", ["spread", "paper"])
def test_a_spread_of_format_1_opens_whole(name, tmp_path):
    found = reloaded(name, tmp_path)
    assert found.correlations.min() > 0.8 and found.predict().shape == (3, 30)


@pytest.mark.parametrize("name", KINDS)
def test_every_result_has_a_page_with_its_picture(name, tmp_path):
    nl.load(SAVED / f"{name}-1.netlaw").report(tmp_path / "page.html")
    picture = (tmp_path / "page.html").read_text().partition("base64,")[2].partition('"')[0]
    assert base64.b64decode(picture).startswith(b"\x89PNG")


def test_formula_network_and_record_are_drawn_together():
    panels = {axes.get_title(): axes for axes in nl.load(SAVED / "neural-1.netlaw").plot().axes}
    for title, truth in (
        ("Own map F of x", lambda u: 0.5 * u),
        ("Coupling G into x", lambda u: 0.4 * u),
        ("Noise amplitude of x", lambda u: 1 + 0 * u),
    ):
        lines = panels[title].lines
        assert len(lines) == 3
        for u, values in (line.get_data() for line in lines):
            np.testing.assert_allclose(values[3:-3], truth(u[3:-3].astype(float)), atol=0.25)


def test_names_stay_text_in_pictures_and_pages(rng, tmp_path):
    names, chain = ("<script>x</script>", r"$\oops{$", "_c"), np.eye(3, k=-1)
    wiring = nl.Wiring(9 * chain, chain, 30 * chain, names, {names[0]: "constant"})
    wiring.report(tmp_path / "page.html", chain)
    parser, tags = html.parser.HTMLParser(), set()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed((tmp_path / "page.html").read_text() + wiring._repr_html_())
    assert "table" in tags and "script" not in tags
    figure = nl.Series(np.where(rng.random((50, 3)) < 0.1, np.nan, rng.random((50, 3))), nodes=names).plot()
    figure.savefig(tmp_path / "series.png")
    assert figure.axes[0].get_yticklabels()[0].get_text() == names[0]


def phases(size):
    law = nl.laws.kuramoto(np.linspace(1, 3, size), 0.3, sigma=0.3)
    return nl.simulate(law, np.eye(size, k=-1), np.arange(size), 0.05, 4000, seed=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nl.discover(phases(5), np.eye(5, k=-1)),
        lambda: nl.discover(np.random.default_rng(0).normal(size=(500, 3))),
        lambda: nl.reconstruct(np.random.default_rng(0).normal(size=(200, 30))),
        lambda: nl.reconstruct(np.ones((50, 3))),
        lambda: nl.Wiring(*[sparse.eye_array(4000, k=-1, format="csr") * 30] * 3),
    ],
    ids=["constants by node", "no coupling", "no links", "no node to judge", "sparse"],
)
def test_results_at_the_edge_have_a_page(make, tmp_path):
    make().report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "What was found" in page and "What was checked" in page and "c_x[" not in page


def test_a_graph_is_drawn_at_given_positions():
    chain = np.eye(3, k=-1)
    wiring = nl.Wiring(9 * chain, chain, 30 * chain, ("a", "b", "c"))
    nodes = wiring.plot(positions={"c": (5, 6), "a": (1, 2), "b": (3, 4)}).axes[2].collections[0]
    assert nodes.get_offsets().tolist() == [[1, 2], [3, 4], [5, 6]]


def test_one_system_of_three_variables_has_no_wiring(tmp_path):
    law = nl.Law({"x": "y - x", "y": "z - y", "z": "-z"}, None, dict.fromkeys("xyz", 1))
    x = nl.simulate(law, None, [0, 0, 0], 0.05, 10_000, seed=0).runs[0][:, 0]
    found = nl.discover(nl.Series(x, 0.05, ["x", "y", "z"], time_unit="day"))
    found.save(tmp_path / "found")
    found.report(tmp_path / "page.html")
    text = str(nl.load(tmp_path / "found")).lower()
    assert found.wiring is None and "per day" in text and not re.search("wiring|link|network", text)
    assert found.forecast(x[-1], 3).runs[0].shape == (4, 1, 3)
