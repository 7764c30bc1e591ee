"""What an operator asked a resync to cover."""

import dataclasses

# The type of object in each field of a Selection.
SELECTABLE = {
    "networks": "network",
    "subnets": "subnet",
    "ports": "port",
    "security_groups": "security_group",
    "hosts": "host",
    "servers": "server",
    "projects": "project",
}


@dataclasses.dataclass(frozen=True)
class Selection:
    """The ``scope`` of a ResyncResult. Empty means everything."""

    networks: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    include_sgs_for_ports: bool = False
    hosts: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()

    @property
    def everything(self) -> bool:
        return not self.named

    @property
    def named(self) -> list[tuple[str, str]]:
        """The type and the ID of each object."""
        return [(kind, each) for field, kind in SELECTABLE.items() for each in getattr(self, field)]

    def as_json(self) -> dict[str, object]:
        """Omit hosts, servers and projects when empty, so that existing tools see no new fields."""
        fields = dataclasses.asdict(self)
        unused = [name for name in ("hosts", "servers", "projects") if not fields[name]]
        return {"all": self.everything} | {k: v for k, v in fields.items() if k not in unused}
