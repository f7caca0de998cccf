"""vibroc: from a recording of a structure to verified fixed-point C and a damping loop."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so that `import vibroc` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
