"""Checks of exported directories: integrity, platforms, regression and replay."""
