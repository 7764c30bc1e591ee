"""The files that are made from the options' declarations. Run this module to remake them."""

import textwrap

from networking_calico.config.options import calico_options
from networking_calico.tests import CHECKOUT
from networking_calico.tests.rig.process import run, script

_REFERENCE_HEADER = """\
.. Made from networking_calico/config/options.py by tools/generate. Don't edit.

Options
=======

These go in the ``[calico]`` section of neutron.conf. A change takes effect when Neutron restarts.
`Installing <installing.rst>`_ names the options that are read from other sections.
"""


def sample():
    return run(script("oslo-config-generator"), "--namespace=networking_calico", "--wrap-width=80")


def reference():
    entries = [_REFERENCE_HEADER]
    for option in calico_options():
        default = option.sample_default or option.default
        facts = ["no default" if default in (None, []) else f"default ``{default}``"]
        if choices := getattr(option.type, "choices", None):
            facts.append(" or ".join(f"``{choice}``" for choice in choices))
        if option.deprecated_for_removal:
            facts = ["deprecated"]
        text = " ".join(filter(None, (option.help, option.deprecated_reason)))
        body = textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ")
        entries.append(f"``{option.name}`` ({'; '.join(facts)})\n{body}\n")
    return "\n".join(entries)


MAKERS = {"etc/neutron/calico.conf.sample": sample, "docs/options.rst": reference}

if __name__ == "__main__":
    for name, make in MAKERS.items():
        (CHECKOUT / name).write_text(make(), encoding="utf-8")
