"""A recorder in this process, on Neutron's own models and on the schema that it migrates to."""

import contextlib
import importlib
import types

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

from networking_calico.model.plan import Target
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.seed import seed


class Recorded:
    """One transaction's session, and its rows once it has committed."""

    def __init__(self, session):
        self.session = session
        self.rows = []

    def targets(self, kind):
        return {target.id for target, _ in self.rows if target.kind == kind}

    def closes_for(self, kind, target_id):
        return sorted(project for target, project in self.rows if target == (kind, target_id))


class Site:
    """Port `n` and group `n` are project `n`'s. The port is in that group, on host `compute-n`."""

    def __init__(self, database):
        self.database = database
        cloud = seed(
            database, 3, networks=1, groups=3, rules_per_group=2, groups_per_port=1, projects=3
        )
        self.ports, self.groups, self.projects = cloud.ports, cloud.groups, list(cloud.projects)
        [self.network], [self.subnet] = cloud.networks, cloud.subnets

    @contextlib.contextmanager
    def transaction(self):
        """The session commits, within an outer transaction that is then rolled back."""
        with self.database.engine.connect() as connection, orm.Session(connection) as session:
            outer, recorded = connection.begin(), Recorded(session)
            yield recorded
            session.commit()
            rows = connection.execute(
                sa.text("SELECT kind, target, closes_for FROM calico_pending")
            )
            recorded.rows = [(Target(kind, target), project) for kind, target, project in rows]
            outer.rollback()


@pytest.fixture(scope="package")
def models():
    """Neutron's, by class name. They are slow to import, so collection leaves them alone."""
    importlib.import_module("neutron.db.migration.models.head")
    base = importlib.import_module("neutron_lib.db.model_base").BASEV2
    return types.SimpleNamespace(**{m.class_.__name__: m.class_ for m in base.registry.mappers})


@pytest.fixture(scope="package")
def settings(session_folder, shared_database, shared_etcd, shared_keystone):
    deployment = Deployment(session_folder, shared_database, shared_etcd, shared_keystone)
    deployment.configure(calico={"address_groups": "networksets"})
    return deployment.drivers_wiring().settings


@pytest.fixture(scope="module")
def site(shared_database):
    shared_database.clear()
    return Site(shared_database)


@pytest.fixture(autouse=True)
def _recorder(models, settings):
    from neutron_lib.db import api as db_api

    from networking_calico.plugins.ml2.recorder import Recorder

    # No hook takes the rows away.
    idle = types.SimpleNamespace(hooks=types.SimpleNamespace(run=lambda *_: None))
    Recorder(settings, lambda: idle, admit=lambda *_: None).subscribe()
    yield
    db_api.sqla_remove_all()
