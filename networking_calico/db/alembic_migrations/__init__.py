"""The history of our tables, for ``neutron-db-manage`` and for ``db.upgrade``.

A revision never changes once it is released. It must be safe to apply twice, and it may only add:
a new column has a default, so that earlier releases still run.
"""
