"""Galera, PostgreSQL, and connections that die silently."""
