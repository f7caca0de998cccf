"""The model families that `fit` offers."""
