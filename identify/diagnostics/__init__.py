"""Prediction intervals, input influence and prediction horizon of a fitted model."""
