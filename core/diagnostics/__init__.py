"""Coded findings about recordings, fits and loops, and the messages that display them."""
