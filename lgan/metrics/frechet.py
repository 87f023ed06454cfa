"""The Frechet distance between the features of images, beside what real images score."""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance

from lgan.errors import InputError
from lgan.metrics.features import Features, RandomFeatures, check_images, map_images
from lgan.metrics.floors import with_floors
from lgan.metrics.inputs import as_clouds, some_rows

# The covariances are square in this, and their product's eigenvalues cubic. Inception has 2,048.
MOST_FEATURES = 4_096


class DistanceAndFloor(NamedTuple):
    distance: Tensor
    floor: Tensor


class _Computed(nn.Identity):
    """Stands for the feature network, so that each image's features are computed only once."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features


def frechet_with_floor(
    samples: Any, real: Any, second: Any = None, features: Features | None = None, seed: int = 0
) -> DistanceAndFloor:
    """The Frechet distance from `samples` to `real`, and the noise floor: that from `second`.

    All are images (rows, C, H, W). `second` is another real set, such as the training images.
    Without it, `real` is split in two. The larger of `samples` and `second` is cut at random to
    the other's size, because the distance falls as a set grows.

    `features` maps a float32 batch on the CPU to (rows, ...), with up to 4,096 features. The
    default is `RandomFeatures(real)`, whose distances can't be compared with published FID.
    """
    check_images(2, samples=samples, real=real, second=real if second is None else second)
    check_images(4 if second is None else 2, real=real)
    network = RandomFeatures(real) if features is None else features
    # Images that would be cut need never pass through the network.
    size = min(len(samples), len(real) // 2 if second is None else len(second))
    samples = map_images(network, samples, some_rows(samples, size, seed, "samples"))
    if second is not None:
        second = map_images(network, second, some_rows(second, size, seed, "second"))
    real = map_images(network, real)
    return DistanceAndFloor(*with_floors(frechet_distance, samples, real, second, seed))


def frechet_distance(samples: Tensor, real: Tensor) -> Tensor:
    """The squared Wasserstein distance between Gaussians fitted to two sets of features."""
    samples, real = as_clouds(2, samples=samples, real=real)
    if (width := real.shape[1]) > MOST_FEATURES:
        raise InputError(
            f"The Frechet distance takes up to {MOST_FEATURES:,} features, not {width:,}. "
            "Pool the feature network's output."
        )
    # Every rank that calls this has all the rows, and others may not call it at all.
    metric = FrechetInceptionDistance(_Computed(width), sync_on_compute=False)
    metric.update(real, real=True)
    metric.update(samples, real=False)
    return metric.compute().clamp(min=0)
