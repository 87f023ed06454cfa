"""Which module and which latent a run gets, for `lgan.fit` and the command line alike."""

import re
from typing import Any

import torch
from torch.utils.data import DataLoader

from lgan import modules
from lgan.callbacks import ParticleLatent
from lgan.data import DataModule, ImageDataModule
from lgan.data.loaders import is_label, unpack
from lgan.encoding import ImageEncoding, TableEncoding
from lgan.encoding.identifiers import IDENTIFIER
from lgan.errors import InputError
from lgan.model import Model
from lgan.model.storage import read_file
from lgan.modules import BaseGAN, ImageGAN, KernelScoreGAN, SinkhornGAN, TableGAN
from lgan.modules.options import name_of
from lgan.runs.trainers import as_list

MOST_CLOUD_COLUMNS, SPIKE_SHARE, MOST_SHOWN_RULES = 3, 0.45, 20
COORDINATE = re.compile(r"[xyz]|x?_?\d|lat(itude)?|lon(g|gitude)?|lng")


def default_module(data: Any, wants_particles: bool = False) -> type[BaseGAN]:
    """`wants_particles` says that the user has set options that a TableGAN lacks."""
    if not isinstance(data, DataModule | DataLoader):
        raise InputError("Name the module for a DataModule of your own: model=lgan.SinkhornGAN.")
    images, conditional = _kind_of(data)
    if not wants_particles and _suits_cells(data):
        return TableGAN
    return KernelScoreGAN if conditional else ImageGAN if images else SinkhornGAN


def _suits_cells(data: Any) -> bool:
    """Any table but a point cloud. As a target, what a smooth density would get wrong shares of."""
    if not isinstance(data, DataModule):
        return False
    data.setup()
    if not isinstance(encoding := data.x_encoding, TableEncoding):
        return False
    numbers = [column.number for column in encoding.columns if column.number]
    if data.rules not in (True, False) or len(numbers) < len(encoding.columns):
        return True
    if data.y_encoding is not None:
        return any(max(number.atom_shares, default=0) > SPIKE_SHARE for number in numbers)
    is_plain = all(c.kind == "number" and not c.missing_share for c in encoding.columns)
    is_smooth = all(n.step != 1 and not n.atoms and n.high.knee == -n.low.knee for n in numbers)
    has_people = data.train_groups is not None or IDENTIFIER in encoding.left_out.values()
    are_coordinates = all(COORDINATE.fullmatch(name.lower()) for name in encoding.names)
    is_cloud = are_coordinates and len(numbers) <= MOST_CLOUD_COLUMNS and is_plain and is_smooth
    is_cloud = is_cloud and not has_people
    return not is_cloud or bool(data.cell_encoding().rule_texts)


def summary(module: BaseGAN, data: DataModule) -> list[str]:
    """How each column is read, and the rules that the module will keep."""
    if module.is_built or module.init is not None or not isinstance(module, TableGAN):
        return data.summary()
    cells = data.cell_encoding()
    others = [line for line in data.summary() if not line.startswith("Generated: ")]
    rules = [f"Rule: {text}" for text in cells.rule_texts]
    if len(rules) > MOST_SHOWN_RULES:
        rules[MOST_SHOWN_RULES:] = [f"Rule: {len(rules) - MOST_SHOWN_RULES} more, in model.rules"]
    return [*(f"Generated: {line}" for line in cells.summary()), *rules, *others]


def _kind_of(data: Any) -> tuple[bool, bool]:
    """Whether x is images, and whether it has a condition other than those images' classes."""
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
    if getattr(data, "rules", True) not in (True, False) and not isinstance(module, TableGAN):
        raise InputError(f"Only TableGAN keeps rules, and this model is a {type(module).__name__}.")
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
