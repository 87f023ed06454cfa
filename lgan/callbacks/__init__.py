"""Callbacks for any Trainer that fits an lgan module."""

from lgan.callbacks.eps_schedule import EpsSchedule
from lgan.callbacks.particles import ParticleLatent

__all__ = ["EpsSchedule", "ParticleLatent"]
