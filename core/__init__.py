"""Signals, recordings, linear systems and the utilities that every other package shares."""
