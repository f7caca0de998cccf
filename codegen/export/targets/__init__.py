"""The wrappers that each target adds around the generated C."""
