"""Passes from a float64 program to a fixed-point or float32 one."""
