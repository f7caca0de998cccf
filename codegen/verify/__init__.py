"""Checks that the C equals the interpreter, here and on other platforms."""
