"""The one reconciler, and the ``calico-resync`` command."""
