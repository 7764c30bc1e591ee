"""Errors, threads and text: what every layer may use."""
