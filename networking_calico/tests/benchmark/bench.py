"""Seeded clouds on real servers, and checked runs of the command against them."""

import contextlib
import dataclasses
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from networking_calico.tests.benchmark.floor import floor_ms
from networking_calico.tests.benchmark.meter import measure
from networking_calico.tests.benchmark.versions import Versions
from networking_calico.tests.rig.command import Outcome, resync_command
from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.database import MariaDBDatabase, MariaDBDatabases
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keystone import Keystone
from networking_calico.tests.rig.mariadb import MariaDB
from networking_calico.tests.rig.neutron import DNS_DOMAIN
from networking_calico.tests.rig.seed import Cloud, seed

ETCD_QUOTA_BYTES = 8 * 2**30
COUNTERS = ("correct", "created", "updated", "deleted")


class Run(NamedTuple):
    total_ms: float
    process_ms: float
    peak_mb: float
    keystone_requests: float
    cpu_ms: float


def progress(message):
    print(f"==> {message}", file=sys.stderr)


@contextlib.contextmanager
def open_bench(runs, earlier_commit=None):
    progress("Starting MariaDB")
    with temporary_folder() as folder, MariaDB(folder / "mariadb") as mariadb:
        versions = Versions(folder, earlier_commit)
        yield Bench(folder, MariaDBDatabases(mariadb), runs, versions)


@dataclasses.dataclass
class Bench:
    folder: Path
    databases: MariaDBDatabases
    runs: int
    versions: Versions

    @contextlib.contextmanager
    def site(self, **shape):
        """Yield a cloud of the shape that `seed` takes, with an etcd of its own that is in sync."""
        progress("Seeding " + ", ".join(f"{name}={value}" for name, value in shape.items()))
        database = self.databases.create()
        cloud = seed(database, **shape)
        # Left to itself, MariaDB would revise its statistics and plans between two runs.
        database.execute("ANALYZE TABLE " + ", ".join(f"`{name}`" for name in database.tables()))
        folder = Path(tempfile.mkdtemp(prefix="site-", dir=self.folder))
        flags = [f"--quota-backend-bytes={ETCD_QUOTA_BYTES}"]
        with Etcd(folder / "etcd", flags=flags) as etcd, Keystone() as keystone:
            keystone.projects = cloud.projects
            site = Site(folder, cloud, database, etcd, keystone, self.runs)
            site.resync(expect=site.everything("created"))
            yield site


@dataclasses.dataclass
class Site:
    """A seeded cloud and its servers. A scenario leaves them as it found them: in sync."""

    folder: Path
    cloud: Cloud
    database: MariaDBDatabase
    etcd: Etcd
    keystone: Keystone
    runs: int

    def beside_floor(self, work, floor=floor_ms):
        """Alternate `work`, which returns a named tuple of numbers, with the floor.

        Returns the medians: a tuple of the same type, and the floor in ms. Alternating gives both
        an equal share of whatever else the machine is doing.
        """
        results, floors = [], []
        for _ in range(self.runs):
            results.append(work())
            floors.append(floor(self.etcd, self.database))
        medians = map(statistics.median, zip(*results, strict=True))
        return type(results[0])(*medians), statistics.median(floors)

    def everything(self, counter):
        """Return the counters of a full resync that finds every resource in the same state."""
        return {
            ("subnets", counter): len(self.cloud.subnets),
            ("policy", counter): len(self.cloud.groups),
            ("endpoints", counter): len(self.cloud.ports),
        }

    def resync(self, *args, expect, env=None):
        """Run the command. `expect` has each `(phase, counter)` that is not 0, and its value.

        None accepts any counts and warnings, as for a cloud that changes meanwhile.
        """
        command = resync_command("--config-file", self.write_conf(), *args)
        self.keystone.requests.clear()
        out_path, log_path = self.folder / "result.json", self.folder / "resync.log"
        with out_path.open("w") as out, log_path.open("w") as log:
            reading = measure(command, stdout=out, stderr=log, env={**os.environ, **(env or {})})
        result = Outcome(reading.returncode, out_path.read_text(), log_path.read_text()).result
        counters = {
            (name, counter): phase[counter]
            for name, phase in result["phases"].items()
            for counter in COUNTERS
            if phase[counter]
        }
        if reading.returncode or (
            expect is not None and (result["warnings"] or expect != counters)
        ):
            raise RuntimeError(f"Expected a clean run with {expect}, but got {str(result)[:3000]}")
        requests = len(self.keystone.requests)
        return Run(result["total_ms"], reading.ms, reading.peak_mb, requests, reading.cpu_ms)

    def write_conf(self):
        sections = {
            "DEFAULT": {"core_plugin": "calico", "dns_domain": DNS_DOMAIN},
            "ml2": {"extension_drivers": "port_security,dns"},
            "database": {"connection": self.database.url},
            "calico": self.etcd.options,
            "keystone_authtoken": self.keystone.options,
        }
        return write_conf(self.folder / "neutron.conf", sections)
