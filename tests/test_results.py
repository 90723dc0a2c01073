"""How results are shown, and that saved ones hold what was fitted."""

import base64
import html.parser
from pathlib import Path

import netlaw as nl
import numpy as np
import pytest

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
