"""Importers for torch, scikit-learn, ONNX and python-control."""
