"""Latent distributions: fixed, learned as particles, or particles that depend on y."""

from lgan.latents.base import Draws, FixedLatent, Latent
from lgan.latents.conditional import ConditionalParticles
from lgan.latents.particles import Particles

__all__ = ["ConditionalParticles", "Draws", "FixedLatent", "Latent", "Particles"]
