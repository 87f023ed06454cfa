"""Entropic optimal transport that stops on a tolerance."""

from lgan.transport.divergence import Transport, sinkhorn_divergence, solve

__all__ = ["Transport", "sinkhorn_divergence", "solve"]
