"""Creates the installed Neutron's tables in an empty database.

Neutron is imported only in a child process: importing it is slow, and it registers global options
and may patch the standard library.
"""

import fcntl
import hashlib
import pickle
import sys
import uuid
from pathlib import Path

from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.process import run, script

_CREATE_ALL = """
import sys
import sqlalchemy
from neutron.db.migration.models import head

head.get_metadata().create_all(sqlalchemy.create_engine(sys.argv[1]))
"""


def cached(name, make):
    """Return what `make` gives. It is kept in the virtualenv until our tables change."""
    sources = [*sorted((CHECKOUT / "networking_calico/db").rglob("*.py")), Path(__file__)]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    path = Path(sys.prefix, f"schema-{name}-{digest[:12]}.pickle")
    # Several test processes start at once, and one does the work.
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not path.stat().st_size:
            file.write(pickle.dumps(make()))
            file.flush()
        return pickle.loads(path.read_bytes())


def migrate(database, folder):
    """Build the schema as an operator does. Neutron's migrations do not run on SQLite."""
    conf = write_conf(folder / "db-manage.conf", {"database": {"connection": database.url}})
    run(script("neutron-db-manage"), "--config-file", conf, "upgrade", "heads")


def create_from_models(database):
    """Build the schema from Neutron's models, and add the rows that its migrations would."""
    run(sys.executable, "-c", _CREATE_ALL, database.url)
    table = "securitygroupdefaultrules"
    kinds = [(way, family) for way in ("egress", "ingress") for family in ("IPv4", "IPv6")]
    for number, (direction, ethertype) in enumerate(kinds, start=1):
        rule = {
            "id": str(uuid.uuid4()),
            "standard_attr_id": number,
            "direction": direction,
            "ethertype": ethertype,
            "remote_group_id": "PARENT" if direction == "ingress" else None,
            "used_in_default_sg": True,
            "used_in_non_default_sg": direction == "egress",
        }
        database.insert("standardattributes", [{"id": number, "resource_type": table}])
        database.insert(table, [rule])
