"""Control laws and their lowering to programs."""
