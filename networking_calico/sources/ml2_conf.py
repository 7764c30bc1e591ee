"""The ml2_conf.ini that Debian's init scripts stop passing once ``core_plugin = calico``."""

from pathlib import Path

from oslo_config import cfg, types

from networking_calico.config import read_option
from networking_calico.errors import InputError
from networking_calico.sources import ini_files

_DRIVERS = ("ml2", "extension_drivers")


def is_our_core_plugin(name: str | None) -> bool:
    return name == "calico" or (name or "").endswith(".CalicoPlugin")


def keep_extension_drivers(conf: cfg.ConfigOpts) -> None:
    """If no loaded file sets the extension drivers, take those of the file that was left out.

    Otherwise a cloud would lose port security, or DNS names, just by changing its core plugin.
    """
    origin = conf.get_location("extension_drivers", "ml2")
    is_set = origin is not None and origin.location.is_user_controlled
    if not is_set and (path := _left_out(conf)):
        conf.set_default("extension_drivers", _drivers_in(ini_files.values_in(path)), "ml2")


def losses(conf: cfg.ConfigOpts) -> str | None:
    """Say which extension drivers and ``[calico]`` options of that file have no effect."""
    try:
        if not (path := _left_out(conf)):
            return None
        values = ini_files.values_in(path)
    except (InputError, OSError) as error:
        return f"can't tell what is lost without ml2_conf.ini: {error}"
    # The core plugin always adds qos.
    active = {*read_option(conf, *_DRIVERS), "qos"}
    set_elsewhere = {key for each in ini_files.loaded_by(conf) for key in ini_files.values_in(each)}
    lost = [f"the extension driver {name}" for name in _drivers_in(values) if name not in active]
    lost += [
        f"[calico] {name}"
        for section, name in values
        if section == "calico" and (section, name) not in set_elsewhere
    ]
    if not lost:
        return None
    return (
        f"{path} is not among the config files, so these have no effect: {', '.join(lost)}. "
        "Move them to neutron.conf, or pass that file too"
    )


def _left_out(conf: cfg.ConfigOpts) -> Path | None:
    loaded = ini_files.loaded_by(conf)
    # RDO passes it through a link, and so may a drop-in folder.
    targets = {each.resolve() for each in loaded}
    beside = (each.parent / ini_files.ML2_CONF for each in loaded if each.name == "neutron.conf")
    return next((each for each in beside if each.exists() and each.resolve() not in targets), None)


def _drivers_in(values: dict[tuple[str, str], str]) -> list[str]:
    return list(types.List()(values.get(_DRIVERS, "")))
