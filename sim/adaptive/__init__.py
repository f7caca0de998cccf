"""Adaptive controllers for forced vibration: tone cancellation and feedforward."""
