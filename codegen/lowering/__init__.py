"""Construction of float64 programs from network layers and state-space systems."""
