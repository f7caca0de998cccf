"""Modal models with polynomial stiffness."""
