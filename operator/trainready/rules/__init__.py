"""Facts in, findings out. Every rule is a pure function."""
