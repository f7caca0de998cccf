"""From a quantised program to C source."""
