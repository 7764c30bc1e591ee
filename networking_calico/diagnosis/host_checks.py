"""Judge the compute hosts: their heartbeats, and the state of their VMs' ports."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from networking_calico.diagnosis.checks import Check, Level
from networking_calico.model.text import some_of
from networking_calico.sources.statuses import FailedPorts


def named_alike(hosts: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
    """For each host, the known names that differ from it at most in letter case or the domain."""
    by_short_name = defaultdict(list)
    for each in sorted(known):
        by_short_name[_short_name(each)].append(each)
    return {host: by_short_name[_short_name(host)] for host in hosts}


def silent_felix(ports_by_host: Mapping[str, int], heard: Collection[str]) -> Check:
    if not (silent := ports_by_host.keys() - set(heard)):
        return Check("silent felix", Level.OK, f"none of {len(ports_by_host)} hosts with VM ports")
    ports = sum(ports_by_host[host] for host in silent)
    summary = f"no heartbeat from {some_of(silent)}, with {ports} VM ports"
    alike = named_alike(silent, heard)
    cures = []
    if near := [f"{each} (for {host})" for host, names in alike.items() for each in names]:
        summary += f"\nbut there is one from {some_of(near)}"
        cures.append("if that is the same host, set its FelixHostname to the name that Nova uses")
    if not all(alike.values()):
        where = "on the others" if near else "there"
        cures.append(f"start Felix {where}, and check its FelixHostname and its region")
    return Check("silent felix", Level.WARNING, summary, "; ".join(cures))


def vm_ports(failed: Sequence[FailedPorts], total: int) -> Check:
    if not failed:
        return Check("ports", Level.OK, f"none of {total} VM ports is in ERROR or unbound")
    lines = []
    for is_unbound, state in ((False, "in ERROR"), (True, "unbound, or their binding has failed")):
        if own := [each for each in failed if each.is_unbound is is_unbound]:
            count, hosts = sum(each.ports for each in own), {each.host for each in own}
            lines.append(f"{count} of {total} VM ports are {state}, on {some_of(hosts)}")
    is_most = 2 * sum(each.ports for each in failed) > total
    cure = f"find the cause with 'calico-neutron explain {min(each.example for each in failed)}'"
    return Check("ports", Level.CRITICAL if is_most else Level.WARNING, "\n".join(lines), cure)


def _short_name(host: str) -> str:
    return host.casefold().partition(".")[0]
