import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.encoding import ImageEncoding, as_real, fit_encoding, restore_encoding
from lgan.errors import InputError


def field(n=40, shape=(2, 6, 6)):
    return np.random.default_rng(0).normal(size=(n, *shape))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e4))
def test_the_map_is_affine_with_one_scale(offset, scale):
    images = offset + scale * field() * [[[1]], [[5]]]
    encoding = restore_encoding(fit_encoding(images).describe())
    encoded = encoding.encode(images)
    centred = images - images.mean((0, 2, 3), keepdims=True)
    np.testing.assert_allclose(encoded, centred / centred.std(), atol=1e-5)
    np.testing.assert_allclose(encoding.present(encoding.decode(encoded)), images, 0, 1e-5 * scale)
    np.testing.assert_allclose(encoding.to_units(encoded.double()), images, 0, 1e-5 * scale)
    np.testing.assert_allclose(encoding.from_units(torch.from_numpy(images)), encoded, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "bounds"),
    [
        (field(), (-math.inf, math.inf)),
        (field().clip(0), (0, math.inf)),
        (field().clip(-1, 1), (-1, 1)),
        ((128 + 20 * field()).astype(np.uint8), (0, 255)),
        ((8 * field()).clip(0, 16).astype(int), (0, 16)),
        (field() > 0, (0, 1)),
    ],
)
def test_bounds_and_types(images, bounds):
    encoding = fit_encoding(images)
    assert (encoding.low, encoding.high) == bounds
    assert math.isfinite(encoding.span)
    encoded = encoding.encode(images)
    assert torch.equal(encoding.constrain(encoded), encoded)
    samples = encoding.present(encoding.decode(encoding.constrain(1e3 * encoded)))
    assert samples.dtype == images.dtype
    for bound, extreme in zip(bounds, (samples.min(), samples.max()), strict=True):
        assert extreme == bound or math.isinf(bound)


def test_a_bound_never_cuts_an_image_that_the_sample_missed():
    images = field(5000, (1, 3, 3)).clip(0)
    for row in (1, 2, 3):
        rare = images.copy()
        rare[row, 0, 0, 0] = -4
        assert fit_encoding(rare).low == -math.inf
    with pytest.raises(InputError, match=r"from -4 .* outside its bounds"):
        fit_encoding(rare, bounds=(0, None))


def test_a_complex_condition_becomes_two_real_channels():
    spectra = torch.fft.fft2(torch.from_numpy(field(shape=(1, 6, 6))))
    encoding = fit_encoding(spectra, given=True)
    assert isinstance(encoding, ImageEncoding)
    encoded = encoding.encode(spectra)
    np.testing.assert_allclose(encoded.std((0, 2, 3)), 1, atol=1e-3)
    np.testing.assert_allclose(encoding.to_units(encoded)[:, 1], spectra.imag[:, 0], atol=1e-5)
    assert torch.equal(encoding.encode(as_real(spectra)), encoded)
    assert torch.equal(encoding.encode(spectra[3, 0]), encoded[3:4])


def test_conditions_in_other_layouts_and_units():
    images = field(shape=(3, 6, 7))
    encoding = fit_encoding(images, given=True)
    assert torch.equal(encoding.encode(np.moveaxis(images, 1, 3)), encoding.encode(images))
    assert not encoding.outside(images)
    assert encoding.outside(255 * images)
    with pytest.raises(InputError, match=r"\(40, 3, 6, 5\).*\(n, 3, 6, 7\)"):
        encoding.encode(images[..., :5])
    with pytest.raises(InputError, match="channels last"):
        fit_encoding(np.moveaxis(images, 1, 3))
