"""Latent distributions: fixed, learned as particles, or particles that depend on y."""

from lgan.latents.base import Draws, FixedLatent, Latent, NetworkLatent
from lgan.latents.cells import CellParticles
from lgan.latents.classes import ClassParticles
from lgan.latents.conditional import ConditionalParticles
from lgan.latents.particles import Particles

__all__ = [
    "CellParticles",
    "ClassParticles",
    "ConditionalParticles",
    "Draws",
    "FixedLatent",
    "Latent",
    "NetworkLatent",
    "Particles",
]
