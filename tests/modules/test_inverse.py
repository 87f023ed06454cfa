import numpy as np
import pytest
import torch
import yaml

import lgan
from lgan.errors import InputError
from lgan.latents import Particles
from lgan.operators import Blur, Denoising, Fourier, Inpainting, SuperResolution
from lgan.training.validation import calibrated_temperature, spread_and_error

X = torch.randn(48, 2, 6, 8, generator=torch.Generator().manual_seed(0))
SENSING = torch.randn(96, 9, generator=torch.Generator().manual_seed(1))


def sense(x):
    return x.flatten(1) @ SENSING


def fit(x, model, given=None, max_steps=3, **options):
    return lgan.fit(
        x, given, model=model, max_steps=max_steps, enable_progress_bar=False, **options
    )


def test_denoising_white_noise_gives_the_exact_posterior():
    x = 10 + 2 * torch.randn(2000, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    model = fit(x, lgan.InverseGAN(Denoising(), noise=1.0, width=16), max_steps=400)
    y = model.measure(x[:50], torch.Generator().manual_seed(1))
    samples = model.sample(200, given=y, seed=0)
    assert (samples.mean(1) - (10 + 0.8 * (y - 10))).square().mean().sqrt() < 0.25
    assert float(samples.std(1).mean()) == pytest.approx(0.8**0.5, rel=0.1)


@pytest.mark.parametrize("kind", [lgan.InverseGAN, lgan.InverseWGAN])
@pytest.mark.parametrize("operator", [Inpainting(), SuperResolution(4), Fourier(0.4), sense])
def test_samples_differ_but_reproduce_their_measurement(kind, operator):
    y = operator(X[:2])
    samples = fit(X, kind(operator, width=4)).sample(3, given=y, seed=0)
    assert samples.std(1).mean() > 0.01
    for draw in samples.unbind(1):
        torch.testing.assert_close(operator(draw), y, atol=2e-3, rtol=0)


@pytest.mark.parametrize("operator", [SuperResolution(2), Fourier(0.5)])
def test_bounded_samples_keep_both_their_bounds_and_their_measurement(operator):
    x = X.clamp(0, 1)
    y = operator(x[:4])
    samples = fit(x, lgan.InverseGAN(operator, width=4)).sample(1, given=y, seed=0)[:, 0]
    assert 0 <= samples.min() <= samples.max() <= 1
    assert (operator(samples) - y).norm() < 0.02 * y.norm()


def test_integer_pixels_that_were_seen_come_back_exactly():
    x = np.random.default_rng(0).integers(256, size=(40, 3, 6, 6), dtype=np.uint8)
    model = fit(x, lgan.InverseGAN(Inpainting(box=(0, 0, 6, 2)), width=4))
    samples = model.sample(2, given=x[:3])  # What lies in the hidden block plays no part.
    assert samples.dtype == np.uint8
    assert (samples[..., 2:] == x[:3, None, ..., 2:]).all()
    hidden = model.measure(x[:3])
    np.testing.assert_array_equal(model.sample(2, hidden, seed=0), model.sample(2, x[:3], seed=0))


@pytest.mark.parametrize("operator", [Inpainting(mask=np.eye(6, 8)), Blur(1), Fourier(0.5)])
def test_a_supplied_operator_is_saved_and_exported(operator, tmp_path):
    model, y = fit(X, lgan.InverseGAN(operator, width=4)), operator(X[:2])
    model.save(tmp_path / "model.pt")
    loaded = lgan.load(tmp_path / "model.pt")
    assert loaded.sample(2, y, seed=0).equal(model.sample(2, y, seed=0))
    assert loaded.measure(X[:2]).equal(y)
    assert loaded.predict(y, draws=8).quantiles.shape == (3, 2, *X.shape[1:])
    loaded.export(tmp_path / "model.pt2")
    samples = torch.export.load(tmp_path / "model.pt2").module()(3, y)
    assert samples.shape == (2, 3, *X.shape[1:])
    if operator.exact:
        torch.testing.assert_close(operator(samples[:, 0]), y, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "operator", [sense, lambda x: np.tanh(x.numpy())[:, 0, 0], torch.fft.rfft2]
)
def test_the_users_operator_is_asked_for_and_never_imported(operator, tmp_path):
    module, y = lgan.InverseGAN(operator, noise=0.1, width=4), operator(X[:2])
    model = fit(X, module)
    model.save(tmp_path / "model.pt")
    for options in {}, {"module": lgan.InverseGAN}:
        with pytest.raises(InputError, match="operator of your own"):
            lgan.load(tmp_path / "model.pt", **options)
        loaded = lgan.load(tmp_path / "model.pt", operator=operator, **options)
        assert loaded.sample(2, y, seed=0).equal(model.sample(2, y, seed=0))


@pytest.mark.filterwarnings("error:Attribute 'operator'")
def test_an_operator_with_weights_is_left_as_it_is():
    operator = torch.nn.Conv2d(2, 1, 3, bias=False)
    operator.cached = 2 * operator.weight  # deepcopy refuses it.
    before = operator.weight.clone()
    model = fit(X, lgan.InverseGAN(operator, noise=0.1, width=4))
    assert operator.weight.equal(before)
    assert model.sample(1, operator(X[:2])).shape == (2, 1, *X.shape[1:])


def test_a_subclass_fixes_its_operator_and_loads_by_its_class(tmp_path):
    class Sensing(lgan.InverseGAN):
        def __init__(self, **options):
            super().__init__(sense, **options)

    model = fit(X, Sensing(width=4))
    model.save(tmp_path / "model.pt")
    loaded = lgan.load(tmp_path / "model.pt", module=Sensing)
    assert loaded.sample(2, sense(X[:1]), seed=0).equal(model.sample(2, sense(X[:1]), seed=0))


def test_a_subclass_that_saves_its_hyperparameters_records_its_operator(tmp_path):
    class Weighted(lgan.InverseGAN):
        def __init__(self, operator, weight=1.0, **options):
            super().__init__(operator, **options)
            self.save_hyperparameters()

    fit(X, Weighted(Blur(2), 3.0, width=4), run_dir=tmp_path / "run", wandb="off")
    saved = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["model"]["init_args"]
    assert (saved["operator"]["init_args"], saved["weight"]) == ({"sigma": 2}, 3)
    assert lgan.load(tmp_path / "run", Weighted).measure(X).equal(Blur(2)(X))


def test_real_measurements_train_in_place_of_simulated_ones():
    module, real = lgan.InverseGAN(Blur(), width=4), Blur()(X) + 100
    model = fit(X, module, given=real)
    assert float(model.y_encoding.shift.mean()) == pytest.approx(100, abs=1)
    with pytest.raises(InputError, match="operator measures shape"):
        fit(X, lgan.InverseGAN(SuperResolution(2)), given=real)


@pytest.mark.parametrize(("noise", "consistent"), [(0, True), (0.1, False)])
def test_the_noise_of_real_measurements_is_not_copied(noise, consistent, tmp_path):
    y = Inpainting()(X + noise * X.flip(0))
    fit(X, lgan.InverseGAN(Inpainting(), width=4), given=y).save(tmp_path / "model.pt")
    for module in None, lgan.InverseGAN:
        sample = lgan.load(tmp_path / "model.pt", module).sample(1, y[:1], seed=0)[0]
        assert Inpainting()(sample).allclose(y[:1], atol=1e-4) == consistent


def test_another_operator_than_the_one_that_trained_is_refused(tmp_path):
    fit(X, lgan.InverseGAN(sense, width=4)).save(tmp_path / "model.pt")
    for other in lambda x: sense(x.flip(1)), lambda x: sense(x).tanh():
        for module in None, lgan.InverseGAN:
            with pytest.raises(InputError, match="not the operator that the model was trained"):
                lgan.load(tmp_path / "model.pt", module, other)


def test_particles_that_are_asked_for_are_used():
    model = fit(X, lgan.InverseGAN(Blur(), width=4), particles=True)
    assert isinstance(model.latent, Particles)


@pytest.mark.parametrize("wrapped", [True, False])
def test_no_subclass_exports_an_inverse_by_autograd(wrapped, tmp_path):
    class Own(lgan.InverseGAN):
        def build_condition_encoder(self):
            return torch.nn.Sequential(self.problem) if wrapped else None

    with pytest.raises(InputError, match="by autograd"):
        fit(X, Own(sense, width=4)).export(tmp_path / "model.pt2")


def test_a_later_fit_on_the_same_data_is_not_of_the_measurements():
    data = lgan.ImageDataModule(X)
    assert fit(data, lgan.InverseGAN(Blur(), width=4)).conditional
    assert not fit(data, None).conditional


def test_calibration_finds_the_temperature_at_which_spread_equals_error():
    random = torch.Generator().manual_seed(0)
    truth, noise = (
        torch.randn(500, 1, 4, 4, generator=random),
        torch.randn(500, 4, 1, 4, 4, generator=random),
    )
    for scale in 0.6, 1.5:
        found = calibrated_temperature(lambda t, s=scale: spread_and_error(t * s * noise, truth))
        assert found == pytest.approx(1 / scale, rel=0.04)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: lgan.InverseGAN(), "needs an operator"),
        (lambda: lgan.InverseGAN(Inpainting), "an object such as"),
        (lambda: lgan.InverseGAN(Blur(), noise=-1), "noise must be"),
        (lambda: fit(X[:, 0, 0], lgan.InverseGAN(Blur())), "measures images"),
        (lambda: fit(X, lgan.InverseGAN(lambda x: x[:, 5])), "operator failed"),
        (lambda: fit(X, lgan.InverseGAN(lambda x: x.numpy().reshape(5))), "operator failed"),
        (lambda: fit(X, lgan.InverseGAN(torch.tanh), torch.arange(48) % 3), "measures shape"),
        (lambda: fit(X, lgan.InverseWGAN(sense, y_penalty=1.0)), "y_penalty needs"),
    ],
)
def test_a_bad_set_up_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
