"""The reference structures of the two papers."""
