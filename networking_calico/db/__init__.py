"""The tables that we keep in Neutron's database."""

# Neutron's entry point loads this subpackage as an attribute, so it is imported here.
from networking_calico.db import alembic_migrations

__all__ = ["alembic_migrations"]
