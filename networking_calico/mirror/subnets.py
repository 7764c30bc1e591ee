"""A subnet is mirrored as a Subnet, which the DHCP agents read."""

import functools

from networking_calico.mirror.object_type import Backends, ForScan, ObjectType
from networking_calico.model.keys import Kind
from networking_calico.model.plan import Outcome, Sides, Translate, plan_objects
from networking_calico.model.subnets import translate_subnet
from networking_calico.sources import objects
from networking_calico.sources import schema as s

SUBNET = "subnet"


def _translator(backends: Backends) -> Translate:
    return functools.partial(translate_subnet, backends.keyspace)


def _plan(backends: Backends, sides: Sides) -> Outcome:
    return plan_objects(SUBNETS.name, sides, _translator(backends), backends.keyspace)


SUBNETS: ObjectType = ObjectType(
    name="subnet",
    phase="subnets",
    target_kind=SUBNET,
    kinds=(Kind.SUBNET,),
    table=s.subnets,
    read=objects.read_subnets,
    keys_of=lambda keyspace, subnet_id, _: [keyspace.subnet(subnet_id).key],
    plan=_plan,
    for_scan=lambda backends, _: ForScan(_translator(backends)),
    parts={
        s.subnets: (SUBNET, "id"),
        s.routes: (SUBNET, "subnet_id"),
        s.dns_servers: (SUBNET, "subnet_id"),
    },
)
