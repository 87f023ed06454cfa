"""Which module and which latent a run gets, for `lgan.fit` and the command line alike."""

from typing import Any

import torch
from torch.utils.data import DataLoader

from lgan import modules
from lgan.callbacks import ParticleLatent
from lgan.data import DataModule, FileDataModule, ImageDataModule
from lgan.data.loaders import is_label, unpack
from lgan.encoding import ImageEncoding
from lgan.errors import InputError
from lgan.imagefiles.archives import is_array_file
from lgan.model import Model
from lgan.model.storage import read_file
from lgan.modules import BaseGAN, ImageGAN, KernelScoreGAN, SinkhornGAN
from lgan.modules.options import name_of
from lgan.runs.trainers import as_list


def default_module(data: Any) -> type[BaseGAN]:
    if not isinstance(data, DataModule | DataLoader):
        raise InputError("Name the module for a DataModule of your own: model=lgan.SinkhornGAN.")
    images, conditional = _kind_of(data)
    return KernelScoreGAN if conditional else ImageGAN if images else SinkhornGAN


def _kind_of(data: Any) -> tuple[bool, bool]:
    """Whether x is images, and whether it has a condition other than those images' classes."""
    if isinstance(data, FileDataModule) and not is_array_file(data.path):
        # A large table is read only once all options are known to be right.
        return False, data.target is not None
    if isinstance(data, DataModule):
        data.setup()
        conditional = data.y_encoding is not None and not data.classes
        return isinstance(data.x_encoding, ImageEncoding), conditional
    if not isinstance(data, DataLoader):
        return False, False
    with torch.random.fork_rng(devices=[]):
        x, y = unpack(next(iter(data), None))
    return x.ndim == 4, y is not None and not (x.ndim == 4 and is_label(y))


def module_of(trained: Any) -> BaseGAN:
    """A new module with the class and the options that a model, or its file, was trained with."""
    trained = trained.model if isinstance(trained, BaseGAN) and trained.is_built else trained
    origin = trained.origin if isinstance(trained, Model) else read_file(trained)["lgan"]["origin"]
    kinds = {name_of(kind): kind for kind in (getattr(modules, name) for name in modules.__all__)}
    own = origin.get("recipe", {}).get("parts", {}).keys() - {"generator", "latent"}
    if origin.get("class") not in kinds or own:
        what = f"your own {own.pop()}" if own else origin.get("class", "no lgan module")
        raise InputError(f"init was trained with {what}. Pass the module for it too, as model.")
    changes = {"seed": None}
    problem = getattr(getattr(trained, "measure", None), "__self__", None)
    changes |= {} if problem is None else {"operator": problem.operator}
    return kinds[origin["class"]].from_origin(origin, **changes)


def has_particles(callbacks: Any) -> bool:
    return any(isinstance(callback, ParticleLatent) for callback in as_list(callbacks))


def assemble(
    module: BaseGAN,
    data: Any,
    callbacks: Any,
    particles: ParticleLatent | bool | None,
    may_drop_labels: bool,
) -> ParticleLatent | None:
    """Suit the data to the module, and return the ParticleLatent to add to the callbacks, if any.

    `particles` None leaves that to the module.
    """
    has_no_use = module.conditional is False or module.measure is not None
    if may_drop_labels and isinstance(data, ImageDataModule) and has_no_use:
        data.labels = False
    if not (particles is None or isinstance(particles, bool | ParticleLatent)):
        raise InputError(f"particles must be True, False or a ParticleLatent, not {particles!r}.")
    if has_particles(callbacks):
        if particles not in (None, True):
            raise InputError("The callbacks hold a ParticleLatent already, so leave particles out.")
        return None
    has_latent = module.is_built or module.init is not None or "latent" in module.parts
    if particles is False and module.init is not None:
        raise InputError("init brings its own latent, so leave particles out.")
    if particles is None:
        particles = module.wants_particles and not has_latent
        # They add nothing to the noise maps of a conditional U-Net.
        particles = particles and not (module.conditional and _kind_of(data)[0])
    return ParticleLatent() if particles is True else particles or None
