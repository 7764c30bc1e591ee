"""A scope as an operator gives it."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Selection:
    """What an operator asked for: the ``scope`` of a ResyncResult. Empty means everything."""

    networks: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    ports: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    include_sgs_for_ports: bool = False

    @property
    def everything(self) -> bool:
        return not (self.networks or self.subnets or self.ports or self.security_groups)
