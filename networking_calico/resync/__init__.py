"""A resync: find what differs, in the whole cloud or in a selection, and have it reconciled."""
