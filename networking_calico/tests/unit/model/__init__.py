"""Records, keys and resources."""
