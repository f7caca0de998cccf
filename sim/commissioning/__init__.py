"""Commissioning on the rig: excitation signals, checks of a running loop, and comparison after retraining."""
