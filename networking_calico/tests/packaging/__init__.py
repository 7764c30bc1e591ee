"""Tests of the project as it ships. tools/check-packages runs them."""
