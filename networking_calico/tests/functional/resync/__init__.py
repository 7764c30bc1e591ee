"""The reconciler and calico-resync, against real servers."""
