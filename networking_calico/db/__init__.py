"""The tables that we keep in Neutron's database."""

# Neutron needs the entry point to name this as an attribute, so it must load as one.
from networking_calico.db import alembic_migrations

__all__ = ["alembic_migrations"]
