"""Conversion of a network that maps whole sequences into a program that computes one sample per step."""
