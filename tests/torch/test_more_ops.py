"""Rules beyond Core ATen, beside eager PyTorch. tools/torch_tests.py tries many more operands."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import linalg
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close


def on_canter(function):
    return torch.compile(function, backend="canter", fullgraph=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_linear_algebra(dtype):
    def function(a, b):
        definite = a @ a.mH + torch.eye(10)
        factor = linalg.cholesky(definite)
        (u, s, vh), (values, vectors) = linalg.svd(b, full_matrices=False), linalg.eigh(definite)
        return (
            [factor, torch.cholesky_solve(b, factor), linalg.solve_triangular(a, b, upper=True, unitriangular=True)],
            [linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.inv(a), linalg.pinv(b)],
            [linalg.matrix_exp(a / 2), *linalg.polar(b)],
            [linalg.det(a), *linalg.slogdet(a), *linalg.lu(b), *linalg.qr(b), linalg.eigvals(a).abs().sort()[0]],
            [s, u * s[:, None] @ vh, values, vectors.abs()],  # A vector's phase is arbitrary.
        )

    inputs = torch.randn(2, 10, 10, dtype=dtype), torch.randn(2, 10, 3, dtype=dtype)
    assert_close(on_canter(function)(*inputs), function(*inputs), atol=2e-4, rtol=2e-4)


def test_a_matrix_that_cannot_be_factorised():
    a = torch.stack([torch.eye(5), torch.diag(torch.tensor([1.0, 2, 3, 0, -1]))])
    assert on_canter(lambda a: linalg.cholesky_ex(a).info)(a).tolist() == [0, 4]
    with pytest.raises(linalg.LinAlgError, match=r"singular(.|\n)*test_more_ops.py"):
        on_canter(lambda a: linalg.inv(a))(a)


def test_the_distributions():
    def draw(x):
        rates = [x * rate for rate in (0.3, 4, 900)]
        return torch.stack(
            [
                *map(torch.poisson, rates),
                *map(torch._standard_gamma, rates),
                torch.binomial(x * 70, x * 0.2),
                torch._sample_dirichlet(torch.stack(rates[:2], 1))[:, 0],
                x.clone().cauchy_(1, 2),
                x.clone().log_normal_(0.5, 0.7),
                x.clone().geometric_(0.3),
                torch.multinomial(torch.tensor([0, 1, 0, 2, 5.0, 0]), len(x), replacement=True),
                torch.multinomial(x[:, None] * torch.tensor([1, 0, 2, 5.0]), 1)[:, 0],
                *torch.multinomial(x[:, None] * torch.tensor([1, 0, 2, 5.0]), 3).T,
            ]
        )

    x = torch.ones(20000)
    ours, theirs = (draws.sort().values for draws in (on_canter(draw)(x), draw(x)))
    # Kolmogorov and Smirnov's distance, which chance takes past 0.025 once in 100,000 times.
    gaps = torch.searchsorted(ours, theirs, right=True) - torch.searchsorted(theirs, theirs, right=True)
    assert (gaps.abs().amax(1) / len(x)).tolist() == pytest.approx([0] * len(ours), abs=0.025)
    assert ours[11].unique().tolist() == [1, 3, 4]


def test_multinomial_refuses_bad_weights():
    draw = on_canter(lambda weights: torch.multinomial(weights, 1))
    for weights, message in (([1.0, -1], "element < 0"), ([0.0, 0], "sum of probabilities")):
        with pytest.raises(RuntimeError, match=message):
            draw(torch.tensor(weights))


def assert_same_with_gradients(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    ours, theirs = on_canter(function)(*inputs), function(*inputs)
    seeds = list(map(torch.randn_like, theirs))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(results, inputs, seeds) for results in (ours, theirs)), atol=2e-4, rtol=1e-4)


def test_gradients_that_reuse_an_lu_factorisation():
    def function(a):
        return [linalg.det(a), linalg.det(a.T), linalg.slogdet(a)[1], linalg.solve(a, a[0] + 1)]

    assert_same_with_gradients(function, torch.randn(4, 4) + 2 * torch.eye(4))


def test_antialiased_resizing():
    def function(x):
        sizes = {"size": (5, 31)}, {"size": (1, 6), "align_corners": True}, {"scale_factor": 0.37}
        cases = [*itertools.product(("bilinear", "bicubic"), sizes), ("lanczos", sizes[0])]
        return [F.interpolate(x, mode=mode, antialias=True, **size) for mode, size in cases]

    assert_same_with_gradients(function, torch.randn(2, 3, 17, 20))


@pytest.mark.parametrize("channels", [3, 11])
def test_sampling_and_enlarging(channels):
    def function(image, points):
        kinds = itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"))
        samples = [F.grid_sample(image, points, mode, padding, padding == "border") for mode, padding in kinds]
        return samples, [F.interpolate(image, (13, 20), mode=mode) for mode in ("bilinear", "nearest")]

    inputs = torch.randn(2, channels, 6, 7), torch.randn(2, 5, 9, 2)
    assert_close(on_canter(function)(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)


def test_grid_samples_gradient():
    def function(image, points, volume, voxels):
        planar = F.grid_sample(image, points, "bilinear", "border", True)
        return planar, F.grid_sample(volume, voxels, "bilinear", "reflection", False)

    shapes = (2, 3, 5, 6), (2, 4, 3, 2), (2, 2, 3, 4, 5), (2, 2, 3, 2, 3)
    assert_same_with_gradients(function, *map(torch.randn, shapes))


def test_orthogonal_polynomials():
    def function(x, n):
        names = "chebyshev_polynomial_v", "shifted_chebyshev_polynomial_u", "hermite_polynomial_h"
        return [getattr(torch.special, name)(x, n) for name in (*names, "legendre_polynomial_p")]

    inputs = torch.randn(9, 1, dtype=torch.float64), torch.arange(-1, 7)
    assert_close(on_canter(function)(*inputs), function(*inputs))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    slopes, documents = torch.rand(4), torch.arange(24) // 7
    mask = create_block_mask(lambda b, h, q, k: (q > k) & (documents[q] == documents[k]), None, None, 24, 24, "cpu")

    def biased(score, batch, head, query, key):
        return score.tanh() * 3 + slopes[head] * (key - query) + batch

    def function(q, k, v):
        return flex_attention(q, k, v, biased, mask, enable_gqa=True), flex_attention(q[:, :2], k, v)

    inputs = torch.randn(2, 4, 24, 8), torch.randn(2, 2, 24, 8), torch.randn(2, 2, 24, 16)
    assert_close(on_canter(function)(*inputs), function(*inputs))
