"""Transformations of float64 programs."""
