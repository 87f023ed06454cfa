"""Reads and writes image files and arrays. It needs no Lightning, so that sampling can use it."""
