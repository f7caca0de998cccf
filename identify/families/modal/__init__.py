"""Linear modal models."""
