"""evalrail."""
