"""The tests, and the rig that they share with the demo and the benchmark."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
