"""Chains as text and as JSON."""

from collections.abc import Iterator, Sequence

from networking_calico.diagnosis.chain import Chain
from networking_calico.diagnosis.coverage import Coverage
from networking_calico.model.resources import Json
from networking_calico.model.text import printable

MOST_PORTS = 100

_NOT_CHECKED = (
    "routing. If the VM is unreachable, look at its host's BGP sessions (birdc show protocols), "
    "and run 'calico-neutron trace'."
)


def as_text(what: str, chains: Sequence[Chain]) -> str:
    if not chains:
        return f"Nothing matches {what!r}, in Neutron or in etcd.\n"
    return "\n\n".join("\n".join(map(printable, _lines(chain))) for chain in chains) + "\n"


def as_json(what: str, chains: Sequence[Chain]) -> Json:
    return {"what": what, "ports": list(map(_chain_as_json, chains))}


def _lines(chain: Chain) -> Iterator[str]:
    yield f"Port {chain.port_id}"
    for link in chain.links:
        yield f"  {'BROKEN' if link.cure else 'ok':8}{link.name}: {link.summary}"
        yield from (f"{'':12}{detail}" for detail in link.details)
    yield ""
    if broken := chain.first_broken:
        yield f"Verdict: the first broken link is {broken.name}."
        yield f"Cure: {broken.cure}"
        yield from (f"Also: {caveat}" for caveat in chain.caveats)
        return
    yield f"Not checked: {_NOT_CHECKED}"
    if chain.caveats:
        yield "Verdict: no link is broken, but:"
        yield from (f"  {caveat}" for caveat in chain.caveats)
    else:
        yield "Verdict: all is well."


def _chain_as_json(chain: Chain) -> Json:
    broken, coverage = chain.first_broken, chain.coverage
    return {
        "id": chain.port_id,
        "ok": broken is None,
        "first_broken": broken and broken.name,
        "cure": broken and broken.cure,
        "caveats": chain.caveats,
        "not_checked": _NOT_CHECKED,
        "labels": coverage.labels if coverage else None,
        "policies": _policies_as_json(coverage) if coverage else None,
        "links": [
            {
                "name": each.name,
                "ok": not each.cure,
                "summary": each.summary,
                "details": each.details,
                "cure": each.cure or None,
            }
            for each in chain.links
        ],
    }


def _policies_as_json(coverage: Coverage) -> Json:
    return {
        direction: [
            {
                "tier": tier,
                "policy": policy.title,
                "order": policy.order,
                "group_id": policy.group_id or None,
                "doubt": doubt or None,
            }
            for tier, policy, doubt in applied
        ]
        for direction, applied in coverage.policies.items()
    }
