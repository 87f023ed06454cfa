import numpy as np
import pytest
import torch
from torch import nn

import lgan
from lgan.errors import InputError
from lgan.latents import ClassParticles, Draws
from lgan.training.optimizers import MixedOptimizer, orthogonalised


def bars(n, seed=0):
    """A bright row at height 1, 3 or 5, most often the first. Its height is its class."""
    random = np.random.default_rng(seed)
    labels = random.choice([1, 3, 5], n, p=[0.6, 0.2, 0.2])
    images = random.normal(0, 0.05, (n, 1, 7, 6))
    images[np.arange(n), 0, labels] += random.uniform(0.7, 1.3, (n, 1))
    return images.astype(np.float32), labels


def heights(images):
    return images.mean(-1).argmax(-1)[..., 0]


def fit(x, given=None, max_steps=3, **options):
    return lgan.fit(x, given, max_steps=max_steps, enable_progress_bar=False, **options)


def is_convolutional(network):
    return any(isinstance(layer, nn.Conv2d) for layer in network.modules())


@pytest.mark.parametrize("cost", ["pixels", "features", "learned"])
def test_each_cost_learns_the_modes_and_their_shares(cost):
    x, labels = bars(600)
    module = lgan.ImageGAN(cost, width=8, latent_dim=4, batch_size=64)
    samples = fit(x, model=module, max_steps=150).sample(1000, seed=0)
    shares = [np.mean(heights(samples) == h) - np.mean(labels == h) for h in (1, 3, 5)]
    assert np.abs(shares).max() < 0.05
    assert samples.mean(-1).max(-1).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("particles", [True, False])
def test_samples_are_of_the_class_that_is_asked_for(particles):
    module = lgan.ImageGAN(width=8, latent_dim=4, batch_size=64)
    model = fit(*bars(400), model=module, particles=particles, max_steps=150)
    assert (heights(model.sample(50, given=[5, 1, 3], seed=0)) == [[5], [1], [3]]).mean() > 0.95


@pytest.mark.parametrize("particles", [True, False])
def test_sparse_images_do_not_strand_the_generator_at_black(particles):
    x = np.zeros((300, 1, 12, 12), np.float32)
    x[np.arange(300), 0, np.random.default_rng(0).integers(12, size=300), 4:8] = 1
    samples = fit(
        x, model=lgan.ImageGAN(width=8, batch_size=64), max_steps=100, particles=particles
    ).sample(200, seed=0)
    assert x.mean() / 2 < samples.mean() < 3 * x.mean()


def test_no_draw_leaves_its_class_however_many_there_are():
    classes = torch.arange(5000)
    particles = ClassParticles(1, len(classes), noise=0.0, radius=1e4)
    particles.coordinates.data.copy_(classes[:, None])
    ends = torch.tensor([[0.0], [1.0]]).expand(500, 2, 2)
    y = nn.functional.one_hot(classes[-500:])
    z = particles(Draws(ends, torch.zeros(500, 2, 1)), y)
    assert (z[..., 0] == classes[-500:, None]).all()


def test_a_class_of_one_image_trains_and_is_not_copied():
    x, labels = bars(60)
    labels[0] = 9
    samples = fit(x, labels, max_steps=10).sample(20, given=[9], seed=0)[0]
    assert np.abs(samples - x[0]).max((1, 2, 3)).min() > 0.1


@pytest.mark.parametrize(
    ("given", "model"),
    [
        (None, None),
        (None, lgan.SinkhornGAN),
        ("labels", None),
        ("labels", lgan.KernelScoreGAN),
        ("vectors", None),
        ("vectors", lgan.ConditionalWGAN),
        ("images", None),
        ("images", lgan.ConditionalWGAN),
    ],
)
def test_images_get_convolutions_and_a_file_that_loads_by_itself(given, model, tmp_path):
    x, labels = bars(60)
    y = {None: None, "labels": labels, "vectors": x[:, 0, 0], "images": x[..., ::2, ::2]}[given]
    trained, some = fit(x, y, model=model, max_steps=2), None if y is None else y[:2]
    trained.save(tmp_path / "model.pt")
    samples = lgan.load(tmp_path / "model.pt").sample(3, some, seed=0)
    assert is_convolutional(trained.generator)
    assert samples.shape[-4:] == (3, 1, 7, 6)
    np.testing.assert_array_equal(samples, trained.sample(3, some, seed=0))


@pytest.mark.parametrize("labelled", [False, True])
def test_an_exported_program_makes_images(labelled, tmp_path):
    x, labels = bars(60)
    fit(x, labels if labelled else None).export(tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    samples = program(4, torch.tensor([0.0, 2.0]).double()) if labelled else program(4)
    assert samples.shape == (*[2] * labelled, 4, 1, 7, 6)


def test_numbers_are_inferred_from_images_by_a_convolutional_encoder(tmp_path):
    x, labels = bars(600)
    fit(
        labels[:, None] + 0.1 * x[:, 0, 0, :1],
        x,
        model=lgan.KernelScoreGAN(batch_size=64),
        max_steps=400,
    ).save(tmp_path / "model.pt")
    model, (new, truth) = lgan.load(tmp_path / "model.pt"), bars(20, seed=1)
    assert is_convolutional(model.condition_encoder)
    assert np.abs(np.median(model.sample(50, new, seed=0), (1, 2)) - truth).max() < 0.5


def test_the_users_features_are_used_and_left_frozen():
    class Own(lgan.ImageGAN):
        def build_features(self):
            network = nn.Sequential(nn.Flatten(), nn.Linear(42, 5), nn.BatchNorm1d(5))
            self.first = {name: value.clone() for name, value in network.state_dict().items()}
            return network

    module = Own(width=4)
    fit(bars(60)[0], model=module, max_steps=4)
    torch.testing.assert_close(module.objective.cost.network.state_dict(), module.first)
    with pytest.raises(InputError, match="never call"):
        Own("pixels")


def test_other_data_is_refused():
    x = bars(30)[0]
    for rows in (x[:, 0, 0], None), (x, x[:, 0, 0]):
        with pytest.raises(InputError, match="alone or with class labels"):
            fit(*rows, model=lgan.ImageGAN)


@pytest.mark.parametrize("shape", [(20, 90), (90, 20), (32, 32)])
def test_an_update_keeps_the_singular_vectors_and_evens_their_values(shape):
    gradient = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    inner = left.T @ orthogonalised(gradient) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=0.01, rtol=0)
    assert (inner.diag()[values > 0.01 * values[0]] - 1).abs().max() < 0.35


def test_muon_steps_as_torchs_does():
    weights = [nn.Parameter(torch.zeros(20, 40)) for _ in range(2)]
    theirs = torch.optim.Muon(weights[1:], 0.1, 0.2, 0.9, adjust_lr_fn="match_rms_adamw")
    own = MixedOptimizer(
        [{"params": weights[:1], "method": "muon"}], 0.1, weight_decay=0.2, fused=True
    )
    for gradient in torch.randn(3, 20, 40, generator=torch.Generator().manual_seed(0)):
        for weight, optimizer in zip(weights, (own, theirs), strict=True):
            weight.grad = gradient.clone()
            optimizer.step()
    assert (weights[0] - weights[1]).norm() < 0.05 * weights[1].norm()
