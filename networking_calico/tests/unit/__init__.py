"""Tests on plain data."""
