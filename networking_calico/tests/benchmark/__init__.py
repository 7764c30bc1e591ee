"""Times `calico-resync` beside the floor: the stock clients dumping the same data."""
