"""The float64 model, its metadata and its file format."""
