"""From a model to C that equals it bit for bit."""
