"""The columns that we read, held against the installed Neutron's own models."""

import json
import sys

import pytest
from sqlalchemy.sql.expression import TableClause

from networking_calico.sources import schema
from networking_calico.tests.rig.process import run

# In a child process, because importing Neutron registers global options.
DESCRIBE_MODELS = """
import json
import sqlalchemy
from neutron.db.migration.models import head

tables = head.get_metadata().tables.values()
UNIQUE = (sqlalchemy.UniqueConstraint, sqlalchemy.PrimaryKeyConstraint)
print(json.dumps({
    "columns": [str(column) for table in tables for column in table.columns],
    "unique": [
        str(*each.columns) for table in tables for each in table.constraints
        if isinstance(each, UNIQUE) and len(each.columns) == 1
    ],
}))
"""


@pytest.fixture(scope="module")
def models():
    return json.loads(run(sys.executable, "-c", DESCRIBE_MODELS).splitlines()[-1])


def test_every_column_that_we_read_is_in_neutrons_models(models):
    tables = [each for each in vars(schema).values() if isinstance(each, TableClause)]
    ours = {f"{table.name}.{column.name}" for table in tables for column in table.columns}

    assert "ports.device_id" in ours
    assert ours - set(models["columns"]) == set()


def test_every_join_that_is_taken_to_give_one_row_is_on_a_unique_column(models):
    joined = (schema.port_security, schema.port_dns, schema.port_qos)
    columns = {*(str(table.c.port_id) for table in joined), str(schema.network_qos.c.network_id)}

    assert columns - set(models["unique"]) == set()
