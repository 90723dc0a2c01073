import datetime
import json
import subprocess
import sys
from pathlib import Path

import netlaw as nl
import numpy as np
import pynwb
import pytest
from netlaw import _core


def trains(rng, size=8, seconds=900):
    """Poisson units whose rates rise and fall together. 0 excites 1 after 2 ms, and 2 silences 3 for 5 ms."""
    fired = [rng.uniform(0, seconds, 20 * seconds) for _ in range(size)]
    fired = [np.sort(t[rng.random(len(t)) < 0.6 + 0.4 * np.sin(20 * t)]) for t in fired]
    caused = fired[0][rng.random(len(fired[0])) < 0.05]
    fired[1] = np.append(fired[1], caused + 2e-3 + rng.exponential(1e-3, len(caused)))
    since = fired[3] - fired[2][np.searchsorted(fired[2], fired[3]) - 1]
    fired[3] = fired[3][(since < 1e-3) | (since > 6e-3)]
    return np.concatenate(fired), np.repeat(np.arange(size), [len(t) for t in fired])


def test_correlograms_count_every_pair_of_spikes(rng):
    ticks, units = np.sort(rng.integers(0, 500, 300)), rng.integers(0, 3, 300)
    expected = np.zeros((3, 3, 9), int)
    for a, b in zip(*np.triu_indices(300, 1), strict=True):
        if ticks[b] - ticks[a] < 9:
            expected[units[a], units[b], ticks[b] - ticks[a]] += 1
    np.testing.assert_array_equal(_core.correlograms(ticks, units, 3, 9, 2), expected)


@pytest.mark.parametrize("step", [1 / 30_000, 4e-4, 1e-3])
def test_synapses_have_their_sign_and_latency_at_any_resolution(step, rng):
    times, units = trains(rng)
    table = nl.reconstruct(nl.Spikes(np.round(times / step) * step, units)).table()
    assert table[["source", "target"]].to_numpy().tolist() in ([["0", "1"], ["2", "3"]], [["2", "3"], ["0", "1"]])
    excitatory, inhibitory = (table.set_index("source").loc[name] for name in "02")
    assert excitatory.weight == pytest.approx(0.05, rel=0.3) and 1e-3 < excitatory.delay < 3e-3
    assert inhibitory.high < 0 and inhibitory.stability == 1


def test_a_table_kilosorts_folder_and_nwb_give_the_same_spikes(tmp_path):
    times, units = np.array([0.01, 0.02, 0.5, 0.75]), np.array([4, 9, 4, 9])
    rows = "".join(f"{unit};{1000 * time:g}\n" for time, unit in zip(times, units, strict=True))
    (tmp_path / "spikes.csv").write_text("Cluster ID;Time (ms)\n" + rows)
    np.save(tmp_path / "spike_times.npy", np.append(times * 30_000, 5).round().astype(np.uint64)[:, None])
    np.save(tmp_path / "spike_clusters.npy", np.append(units, 2))
    (tmp_path / "params.py").write_text("dtype = 'int16'\nsample_rate = 30000.\n")
    (tmp_path / "cluster_group.tsv").write_text("cluster_id\tgroup\n2\tnoise\n4\tgood\n")
    content = pynwb.NWBFile("spikes", "a", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    for unit in (4, 9):
        content.add_unit(id=unit, spike_times=times[units == unit])
    with pynwb.NWBHDF5IO(tmp_path / "units.nwb", "w") as file:
        file.write(content)
    for path in (tmp_path / "spikes.csv", tmp_path, tmp_path / "units.nwb"):
        spikes = nl.read_spikes(path)
        np.testing.assert_allclose(spikes.times, times)
        assert spikes.nodes == ("4", "9") and spikes.units.tolist() == [0, 1, 0, 1]
    assert "labelled noise" in repr(nl.read_spikes(tmp_path))


def test_the_command_takes_spikes(rng, tmp_path):
    times, units = trains(rng)
    np.savez(tmp_path / "spikes.npz", times=times, units=units)
    line = [
        Path(sys.executable).with_name("netlaw"),
        "reconstruct",
        "spikes.npz",
        "--spikes",
        "--json",
        "--save",
        "w.netlaw",
    ]
    found = json.loads(subprocess.run(line, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert len(found["links"]) == 2 == len(nl.load(tmp_path / "w.netlaw").table().delay)


def test_bad_spikes_are_named(rng, tmp_path):
    with pytest.raises(ValueError, match="one value for each spike"):
        nl.Spikes([0.1, 0.2], [1])
    with pytest.raises(ValueError, match="Are they in seconds"):
        nl.reconstruct(nl.Spikes(rng.integers(0, 5000, 3000), rng.integers(0, 3, 3000)))
    (tmp_path / "spikes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="with time="):
        nl.read_spikes(tmp_path / "spikes.csv")


def test_units_that_excite_each_other_within_bursts_have_positive_weights(rng):
    bursts = rng.uniform(0, 1800, 900)
    fired = [rng.choice(bursts, 600) + rng.normal(0, 0.008, 600) for _ in range(6)]
    caused = [t[rng.random(600) < 0.2] for t in fired[:2]]
    for target, t in zip((1, 0), caused, strict=True):
        fired[target] = np.append(fired[target], t + rng.uniform(1e-3, 3e-3, len(t)))
    spikes = nl.Spikes(np.concatenate(fired), np.repeat(np.arange(6), [len(t) for t in fired]))
    wiring = nl.reconstruct(spikes)
    assert wiring.links()[[0, 1], [1, 0]].all()
    # Two like peaks are partly taken for an input that both share.
    assert np.all((wiring.weights[[0, 1], [1, 0]] > 0.17 / 2) & (wiring.weights[[0, 1], [1, 0]] < 0.2))
