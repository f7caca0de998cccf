"""Exported directories: targets, boards, cost estimates and checks."""
