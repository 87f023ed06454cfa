"""Callbacks for any Trainer that fits an lgan module."""

from lgan.callbacks.checkpoints import Checkpoints
from lgan.callbacks.compiling import Compile
from lgan.callbacks.eps_schedule import EpsSchedule
from lgan.callbacks.particles import ParticleLatent
from lgan.callbacks.pictures import Pictures

__all__ = ["Checkpoints", "Compile", "EpsSchedule", "ParticleLatent", "Pictures"]
