import numpy as np
import pytest
import torch
from netlaw import _core, kernels
from netlaw._infer.training import incoming
from scipy import sparse
from sklearn.linear_model import Lasso, LassoCV


def test_aggregation_is_the_matrix_product(rng):
    A, values = (sparse.random_array((3000, 2000), density=0.02, rng=rng, format="csr"), rng.normal(size=(2000, 3)))
    np.testing.assert_allclose(kernels.aggregate(A, values), A.toarray() @ values, atol=1e-12)
    messages = rng.normal(size=A.nnz).astype(np.float32)
    expected = np.bincount(A.tocoo().row, A.data * messages, 3000)
    np.testing.assert_allclose(kernels.aggregate(A, messages, per_link=True), expected, atol=1e-5)


@pytest.mark.parametrize("per_link", [False, True])
def test_aggregation_has_the_numerical_gradient(per_link, rng):
    A = sparse.random_array((6, 5), density=0.5, rng=rng)
    values = torch.tensor(rng.normal(size=(A.nnz if per_link else 5, 2)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda v: kernels.aggregate(A, v, per_link=per_link), values)


@pytest.mark.parametrize("density", [0, 0.2])
def test_a_batchs_sums_are_the_matrix_product_and_never_leave_their_device(density, rng):
    A, nodes = sparse.random_array((9, 9), density=density, rng=rng, format="csr"), rng.integers(0, 9, 30)
    x = torch.tensor(rng.normal(size=(9, 2)), requires_grad=True)
    summed, _, sources = incoming(A, nodes, 0.5, "cpu")
    np.testing.assert_allclose(summed(x[sources]).detach(), 0.5 * A[nodes] @ x.detach().numpy(), atol=1e-14)
    assert torch.autograd.gradcheck(lambda x: summed(x[sources]), x)
    # A tensor on this device has no values, so it cannot be copied to the CPU.
    assert incoming(A, nodes, 0.5, "meta")[0](x[sources].to("meta")).shape == (30, 2)


def test_the_threaded_gradient_is_the_transpose(rng):
    A = sparse.random_array((3000, 2000), density=0.02, rng=rng, format="csr")
    values, pull = torch.zeros(2000, 4, dtype=torch.float64, requires_grad=True), rng.normal(size=(3000, 4))
    kernels.aggregate(A, values, threads=3).backward(torch.tensor(pull))
    np.testing.assert_allclose(values.grad, A.T @ pull, atol=1e-12)


def test_delay_windows_span_no_gap_and_no_two_runs(rng):
    runs, lags = [rng.normal(size=(length, 11, 2)) for length in (30, 4, 17)], [-1, 0, 5]
    runs[0][12, 3, 1] = np.nan
    expected = [
        np.where(
            np.isnan(run[t - 5 : t + 2]).any((0, 2))[:, None, None],
            np.nan,
            run[[t - lag for lag in lags]].transpose(1, 2, 0),
        )
        for run in runs
        for t in range(5, len(run) - 1)
    ]
    z, rows = kernels.delay_matrix(runs, lags)
    np.testing.assert_array_equal(z, np.stack(expected, -1))
    assert rows.tolist() == [*range(5, 29), *range(39, 50)]


def naive_design(sources, z, exponents, target):
    own = np.array([np.prod(z[target] ** np.array(powers)[:, None], 0) for powers in exponents])
    return np.vstack([own, *np.delete(sources, target, 0)]).T


def test_node_least_squares_is_lstsq_for_each_node(rng):
    z, y = rng.normal(size=(7, 2, 5000)), rng.normal(size=(7, 5000))
    sources, exponents = z[:, :1] ** np.arange(1, 4)[:, None], [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0)]
    own, coupling = kernels.node_least_squares(sources, z, y, exponents)
    for i in range(7):
        expected = np.linalg.lstsq(naive_design(sources, z, exponents, i), y[i])[0]
        np.testing.assert_allclose(np.append(own[i], np.delete(coupling[i], i, 0)), expected, atol=1e-9)
        assert not coupling[i, i].any()


@pytest.mark.parametrize("apart", [1e-5, 0])
def test_node_least_squares_is_sound_when_columns_are_collinear(apart, rng):
    z = rng.normal(size=(5, 2, 400))
    z[4] = z[3] + apart * rng.normal(size=(2, 400))
    z[0, 1] = z[0, 0] + apart * rng.normal(size=400)
    y, exponents = z[[3], 0] + 0.01 * rng.normal(size=(1, 400)), [(0, 0), (1, 0), (0, 1)]
    own, coupling = kernels.node_least_squares(z[:, :1], z[:1], y, exponents)
    design = naive_design(z[:, :1], z, exponents, 0)
    expected = np.linalg.lstsq(design, y[0], rcond=1e-9)[0]
    np.testing.assert_allclose(design @ np.append(own[0], coupling[0, 1:]), design @ expected, atol=1e-5)
    np.testing.assert_allclose(coupling[0, 3:, 0], expected[-2:], rtol=0.02)


def regression(rng, rows, columns):
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + 3
    return x, x[:, :4] @ [2, -1, 0.5, 1] + rng.normal(size=rows) + 5


@pytest.mark.parametrize("shape", [(203, 12), (41, 150)])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_lasso_agrees_with_scikit_learn(shape, intercept, rng):
    (x, y), weights = regression(rng, *shape), rng.uniform(0.2, 2, shape[0])
    path = kernels.lasso(
        x, y, 12, weights=weights, intercept=intercept, smallest=0.01, tolerance=1e-11, max_sweeps=10**5
    )
    peer = LassoCV(alphas=12, eps=0.01, cv=5, fit_intercept=intercept, tol=1e-12, max_iter=10**6).fit(x, y, weights)
    np.testing.assert_allclose(path.penalties, peer.alphas_)
    np.testing.assert_allclose(path.errors.T, peer.mse_path_, rtol=1e-4)
    np.testing.assert_allclose(path.coefficients[path.best], peer.coef_, atol=1e-5)
    assert path.intercepts[path.best] == pytest.approx(peer.intercept_, abs=1e-4)


@pytest.mark.parametrize("shape", [(300, 20), (40, 200)])
def test_the_lasso_stops_at_its_duality_gap(shape, rng):
    x, y = regression(rng, *shape)
    path = kernels.lasso(x, y, 20, folds=1, tolerance=1e-3)
    x, y = x - x.mean(0), y - y.mean()
    for penalty, beta in zip(path.penalties, path.coefficients, strict=True):
        left = y - x @ beta
        dual = left * min(1, len(y) * penalty / np.abs(x.T @ left).max())
        assert left @ left / 2 + len(y) * penalty * np.abs(beta).sum() - dual @ (y - dual / 2) <= 1e-3 * (y @ y)


def test_lasso_weights_are_repeated_rows_and_an_offset_changes_nothing(rng):
    (x, y), counts = regression(rng, 60, 8), rng.integers(0, 4, 60)
    expected = Lasso(0.1, tol=1e-12, max_iter=10**5).fit(np.repeat(x, counts, 0), np.repeat(y, counts)).coef_
    found = kernels.lasso(x + 1e7, y, [0.1], folds=1, weights=counts, tolerance=1e-12).coefficients[0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_lasso_that_does_not_converge_warns_once(rng):
    with pytest.warns(RuntimeWarning, match="max_sweeps=1") as caught:
        kernels.lasso(*regression(rng, 100, 30), max_sweeps=1, tolerance=1e-12)
    assert len(caught) == 1


def test_groups_of_columns_are_those_of_least_squares(rng):
    x = rng.normal(size=(400, 16))
    y = x[:, 2:4] @ [1, -1] + 0.5 * x[:, 11] + rng.normal(size=400)
    both = np.column_stack([x, y])
    groups = _core.GroupProblem(both.T @ both, 2, range(8), 400).select([0], 20.0)
    assert sorted(groups.chosen) == [1, 5]

    def fit(sources):
        return np.linalg.lstsq(x[:, [2 * k + c for k in sources for c in (0, 1)]], y)[:2]

    for source in range(8):
        others = [k for k in (1, 5) if k != source]
        (estimates, left), before = fit([*others, source]), fit(others)[1]
        np.testing.assert_allclose(groups.estimates[source], estimates[-2:], rtol=1e-5)
        assert groups.gains[source] == pytest.approx((before - left)[0], rel=1e-5)


def test_sample_weights_are_about_the_inverse_variance(rng):
    gates = np.repeat(np.eye(2), 5000, 0)
    weights = _core.sample_weights(rng.normal(size=10_000) * (gates @ [1, 10]), gates, np.arange(10_000) % 50 > 0)
    assert not weights[::50].any()
    np.testing.assert_allclose(np.median(weights.reshape(2, -1), 1), [1, 0.01], rtol=0.1)


def test_k_means_ends_at_the_means_of_clear_clusters(rng):
    points = rng.normal(size=(2, 300)) + 20 * np.tile(np.eye(2, 3), 100)
    np.testing.assert_allclose(_core.k_means(points, 3, 2), points.reshape(2, 100, 3).mean(1))
