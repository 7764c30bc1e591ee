"""Decide on a packet as Felix does, from Calico's resources. Nothing here does I/O."""
