"""Python loads this into each process that the tests start."""

import gc

# Neutron starts a fifth sooner, and serves faster, if it seldom looks for garbage.
gc.set_threshold(50_000)
