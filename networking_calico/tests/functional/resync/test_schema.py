"""The columns that we read, held against the installed Neutron's own models."""

import json
import sys

from sqlalchemy.sql.expression import TableClause

from networking_calico.sources import schema
from networking_calico.tests.rig.process import run

# In a child process, because importing Neutron registers global options.
LIST_COLUMNS = """
import json
from neutron.db.migration.models import head

tables = head.get_metadata().tables.values()
print(json.dumps([f"{table.name}.{column.name}" for table in tables for column in table.columns]))
"""


def test_every_column_that_we_read_is_in_neutrons_models():
    tables = [each for each in vars(schema).values() if isinstance(each, TableClause)]
    ours = {f"{table.name}.{column.name}" for table in tables for column in table.columns}

    neutrons = json.loads(run(sys.executable, "-c", LIST_COLUMNS).splitlines()[-1])

    assert "ports.device_id" in ours
    assert ours - set(neutrons) == set()
