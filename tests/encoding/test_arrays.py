import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.encoding import find_column, fit_encoding
from lgan.errors import InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def reach(encoding):
    """The least and greatest values that any generator output decodes to."""
    sweep = torch.linspace(-50, 50, 20_001)[:, None].expand(-1, *encoding.shape)
    decoded = encoding.decode(sweep)
    return decoded.amin(0).tolist(), decoded.amax(0).tolist()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(2, 300), st.floats(-1e9, 1e9), st.floats(1e-3, 1e6))
def test_round_trip_at_any_offset_and_scale(n, offset, scale):
    values = offset + scale * np.random.default_rng(n).normal(size=(n, 2))
    encoding = fit_encoding(values)
    encoded = encoding.encode(values)
    assert torch.equal(encoding.constrain(encoded), encoded)
    assert 0.3 < encoded.std() < 4
    decoded = encoding.present(encoding.decode(encoded))
    np.testing.assert_allclose(decoded, values, rtol=1e-15, atol=1e-5 * scale)


def test_a_wild_value_leaves_the_rest_affine_and_of_unit_scale(rng):
    values = rng.normal(size=100)
    values[0] = 1e12
    encoded = fit_encoding(values).encode(values)[:, 0].numpy()
    assert np.corrcoef(encoded[1:], values[1:])[0, 1] > 1 - 1e-9
    assert 0.7 < encoded[1:].std() < 1.5
    assert encoded[0] < 25


def test_only_hard_edges_become_bounds(rng):
    n = 5000
    modes = rng.integers(-5, 5, n) + 0.05 * rng.normal(size=n)
    values = np.c_[rng.uniform(-3, 3, n), rng.gamma(4, size=n), rng.normal(size=n), modes]
    low, high = reach(fit_encoding(values))
    assert (low[0], high[0]) == pytest.approx((-3, 3), abs=1e-5)
    assert 0 <= low[1] < 0.01
    assert high[1] > 1.5 * values[:, 1].max()
    assert min(high[2:]) > 30
    assert max(low[2:]) < -30


def test_an_edge_reflects_unless_it_holds_an_atom(rng):
    values = np.c_[rng.uniform(size=2000), rng.normal(size=2000).clip(0)]
    encoding = fit_encoding(values)
    beyond = encoding.encode([[-0.1, -0.1]]).requires_grad_()
    assert encoding.decode(beyond).tolist() == [[pytest.approx(0.1, abs=1e-5), 0.0]]
    encoding.constrain(beyond).sum().backward()
    assert beyond.grad.tolist() == [[-1, 0]]


def test_stated_bounds(rng):
    values = rng.normal(size=(200, 2))
    extremes = reach(fit_encoding(values, bounds=[(-5, 5), (-6, 7)]))
    np.testing.assert_allclose(extremes, [[-5, -6], [5, 7]], atol=1e-5)
    with pytest.raises(InputError, match="outside its bounds"):
        fit_encoding(values, bounds={1: (0, None)})


def test_integers_are_spread_by_seed_and_rounded_back(rng):
    values = np.c_[rng.poisson(3, 500), np.full(500, 0.1)]
    encoding = fit_encoding(values)
    encoded = encoding.encode(values, seed=1)
    assert torch.equal(encoded, encoding.encode(values, seed=1))
    assert not torch.equal(encoded, encoding.encode(values, seed=2))
    assert (encoding.present(encoding.decode(encoded)) == values).all()


def test_images_are_scaled_per_channel_and_keep_their_type(rng):
    images = torch.from_numpy(rng.integers(0, 256, (50, 2, 4, 4), dtype=np.uint8))
    images[:, :, 0] = 0
    encoding = fit_encoding(images)
    encoded = encoding.encode(images)
    assert encoded[:, :, 0].mean() < -1
    assert torch.equal(encoding.present(encoding.decode(encoded)), images)
    assert encoding.decode(1e3 * encoded).max() <= 255


def test_conditions_get_no_noise_and_report_extrapolation(rng):
    values = rng.integers(0, 100, (200, 2))
    encoding = fit_encoding(values, given=True)
    assert torch.equal(encoding.encode(values, 1), encoding.encode(values, 2))
    assert encoding.outside([[101, 5]]) == []
    (message,) = encoding.outside([[5, 500]])
    assert message.startswith("y1")
    with pytest.raises(InputError, match=r"shape \(4, 3\).*\(n, 2\)"):
        encoding.encode(np.zeros((4, 3)))


@pytest.mark.parametrize("labels", [["cat", "dog", "cat"], [True, False, True], [0, 5, 0, 5]])
def test_labels_are_one_hot(labels):
    encoding = fit_encoding(labels, given=True)
    encoded = encoding.encode(labels)
    assert encoded[:, :2].argmax(1)[0] != encoded[:, :2].argmax(1)[1]
    assert encoding.present(encoding.decode(encoded)).tolist() == labels


def test_a_new_count_is_accepted_and_a_new_word_is_not():
    counts = fit_encoding([0, 2, 0, 2], given=True)
    assert torch.allclose(counts.encode([1])[0], counts.encode([0, 2]).mean(0))
    with pytest.raises(InputError, match=r"row 1.*'dgo'.*'dog'"):
        fit_encoding(["cat", "dog"], given=True).encode(["Cat", "dgo"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1.0, 2.0], [3.0, np.nan]], "row 1, column 1.*NaN"),
        ([[np.inf, 2.0], [3.0, 1.0]], "row 0, column 0.*infinity"),
        ([[1, 2], [3, "x"]], "row 1, column 1.*'x'"),
        ([[1.0, 2.0]], "at least 2 rows"),
        ([], "at least 2 rows"),
        ([[1, 2], [3]], "differ in length"),
    ],
)
def test_bad_arrays(values, message):
    with pytest.raises(InputError, match=message):
        fit_encoding(values)


def test_find_column():
    assert find_column(" Body Mass ", ["body_mass", "sex"]) == "body_mass"
    assert find_column("A", ["a", "A"]) == "A"
    with pytest.raises(InputError, match="did you mean 'price'"):
        find_column("prcie", ["carat", "price"])
