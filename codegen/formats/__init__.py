"""Number formats: their arithmetic, input and output scaling, overflow proofs and validation."""
