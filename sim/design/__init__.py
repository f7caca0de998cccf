"""Controller design and loop analysis."""
