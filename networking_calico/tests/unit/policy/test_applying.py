"""What the real calicoctl made of 45 files, and what the recording doesn't show."""

import json
from pathlib import Path

import pytest

from networking_calico.model import keys
from networking_calico.model.resources import section
from networking_calico.policy.applying import MOST_BYTES, parse_file
from networking_calico.tests.rig.keys import V3
from networking_calico.util.errors import InputError

RECORDING = json.loads(Path(__file__).with_name("recorded-applies.json").read_text("utf-8"))
CASES = {case["name"]: case for case in RECORDING["cases"]}
# calicoctl refuses these, but their meaning is plain.
PLAIN = ("comments and spare separators", "a bare address in nets", "both families in one rule")
HEAD = "apiVersion: projectcalico.org/v3\nkind: GlobalNetworkPolicy\nmetadata: {name: site}\n"


def applied(text):
    return parse_file(text.encode()).onto({})


def meaning(documents):
    """calicoctl writes the fields of a rule that are empty, and a port as a number."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items() if each not in ({}, [])}
        return list(map(plain, value)) if isinstance(value, list) else str(value)

    def labels(document):
        own = section(document, "metadata", "labels")
        return {name: each for name, each in own.items() if name != "projectcalico.org/tier"}

    used = {key: each for key, each in documents.items() if "/staged" not in key}
    return {key: (plain(each["spec"]), labels(each)) for key, each in used.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_file_means_what_it_did_to_calicoctl(name):
    case = CASES[name]

    if name in PLAIN:
        assert f"{V3}/globalnetworkpolicies/site" in applied(case["file"])
    elif case["refused"]:
        with pytest.raises(InputError):
            applied(case["file"])
    else:
        assert meaning(applied(case["file"])) == meaning(RECORDING["first_use"] | case["keys"])


def test_a_list_kind_and_a_later_resource_of_the_same_name():
    items = [{"metadata": {"name": "t"}, "spec": {"order": each}} for each in (1, 2)]
    text = json.dumps({"apiVersion": "projectcalico.org/v3", "kind": "TierList", "items": items})

    assert applied(text)[f"{V3}/tiers/t"]["spec"] == {"order": 2, "defaultAction": "Deny"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAD + "spec: {ingress: [{action: Allow, source: {net: []}}]}",
            "GlobalNetworkPolicy site: spec.ingress[0].source.net is no field; did you mean nets?",
        ),
        (
            HEAD + "spec: {egress: [{action: Deny, protocol: ICMP, source: {ports: [1]}}]}",
            "site: Felix would ignore it: in egress rule 1, protocol 1 has no ports",
        ),
        (HEAD + "spec: {order: 1, Order: 2}", "site: spec.order is given twice"),
        (HEAD + "spec: {tier: ops}", "site: spec.tier: there is no tier ops"),
        (HEAD + "spec: [1]", "site: spec must be a mapping"),
        (HEAD + "spec: {ingress: &a [*a]}", "inside its own anchor"),
        (HEAD.replace("Policy", "Set") + "spec: {nets: 192.0.2.0/24}", "spec.nets must be a list"),
        ("{kind: TierList, item: []}", "TierList: item is no field; did you mean items?"),
        ("a: b: c", "neither YAML nor JSON"),
        ("- 1", "resource 1: apiVersion must be"),
        ("[" * 100, "over 30 deep"),
        ("- &0 [x]\n" + "".join(f"- &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(20)), "values"),
        (" " * (MOST_BYTES + 1), "larger than 10 MB"),
    ],
    ids=range(13),
)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(InputError) as caught:
        applied(text)

    assert message in str(caught.value)


def test_a_policy_may_be_given_again_in_a_tier_that_is_new():
    tier = HEAD.replace("GlobalNetworkPolicy", "Tier") + "spec: {order: 1}"
    text = "\n---\n".join([HEAD + "spec: {}", tier, HEAD + "spec: {tier: site}"])

    after = parse_file(text.encode()).onto({})

    assert after[keys.GLOBAL_POLICIES + "site"]["spec"]["tier"] == "site"
