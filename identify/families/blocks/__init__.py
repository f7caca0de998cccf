"""Block-oriented models: static nonlinearities before and after the modes (Hammerstein-Wiener)."""
