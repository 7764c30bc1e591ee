"""The one reconciler, and the resyncs that are built on it."""
