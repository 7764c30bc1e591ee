"""Tests against real servers, which the rig starts."""
