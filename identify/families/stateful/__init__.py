"""LR, MLP and GRU with state: each is built around the resonators of the modal fit."""
