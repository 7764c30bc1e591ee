"""Neutron's config files one by one: which its services read, and what each one sets.

oslo.config shows only what they add up to. Debian's init scripts stop passing ml2_conf.ini once
``core_plugin = calico``, so that file gets special care.
"""

from pathlib import Path

from oslo_config import cfg, iniparser, types

from networking_calico.config.settings import read_option
from networking_calico.util.errors import InputError

ML2_CONF = "plugins/ml2/ml2_conf.ini"  # from the folder of neutron.conf


FILE, FOLDER = "--config-file", "--config-dir"

Sources = list[tuple[str, Path]]

_ML2_NAMES = ("ml2", "neutron.plugins.ml2.plugin.Ml2Plugin")
# The services that may run the driver's workers.
_SERVICES = ("neutron-periodic-workers", "neutron-server")


_DRIVERS = ("ml2", "extension_drivers")


def loaded_by(conf: cfg.ConfigOpts) -> list[Path]:
    folders = (Path(each).expanduser() for each in conf.config_dirs)
    in_folders = (path for each in folders for path in sorted(each.glob("*.conf")))
    named = (Path(each).expanduser() for each in conf.config_file)
    return list(dict.fromkeys([*named, *in_folders]))


def values_in(path: Path) -> dict[tuple[str, str], str]:
    """By section and option. As in oslo.config, a section's name may be in any letter case."""
    return {
        (section if section == "DEFAULT" else section.lower(), name): values[-1]
        for section, options in sections_of(path).items()
        for name, values in options.items()
    }


def sections_of(path: Path) -> dict[str, dict[str, list[str]]]:
    sections: dict[str, dict[str, list[str]]] = {}
    try:
        cfg.ConfigParser(str(path), sections).parse()
    except iniparser.ParseError as error:
        raise parse_error(str(path), error) from None
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"can't read {path}; save it as UTF-8, and use a UTF-8 locale") from None
    return sections


def parse_error(path: str, at: BaseException | None) -> InputError:
    """The parser's own message quotes the line, which may hold a password."""
    where = ""
    if isinstance(at, iniparser.ParseError):
        # An older oslo.config gives no line if an option comes before any section.
        has_mark = (at.line or "").startswith("\N{BYTE ORDER MARK}")
        cause = "it starts with a byte order mark; save it without" if has_mark else at.msg
        where = f", line {at.lineno}: {cause}"
    return InputError(f"can't parse {path}{where}")


def read_by_the_services(root: Path) -> list[tuple[str, str]]:
    """The flags with which a command reads what the driver's workers read, in their order."""
    main = root / "etc/neutron/neutron.conf"
    is_rdo = (root / "usr/share/neutron/neutron-dist.conf").exists()
    sources = _rdo(root, main) if is_rdo else _debian_or_plain(root, main)
    # neutron.conf is always named, so that its absence is an error.
    return [(flag, str(path)) for flag, path in sources if path == main or path.exists()]


def _rdo(root: Path, main: Path) -> Sources:
    return [
        (FILE, root / "usr/share/neutron/neutron-dist.conf"),
        (FOLDER, root / "usr/share/neutron/server"),
        (FILE, main),
        (FILE, main.parent / "plugin.ini"),
        (FOLDER, main.parent / "conf.d/common"),
        (FOLDER, main.parent / "conf.d/neutron-server"),
    ]


def _debian_or_plain(root: Path, main: Path) -> Sources:
    ml2 = [] if _leaves_out_ml2_conf(root, main) else [(FILE, main.parent / ML2_CONF)]
    server_folder, default_folder = main.parent / "server.conf.d", main.parent / "neutron.conf.d"
    if server_folder.exists():
        # Once oslo.config is given a folder, it no longer reads the default one.
        return [(FILE, main), (FOLDER, server_folder), *ml2]
    if any((root / "etc/init.d" / name).exists() for name in _SERVICES):
        # These scripts name the files, and oslo.config reads its default folder before those.
        return [(FOLDER, default_folder), (FILE, main), *ml2]
    return [(FILE, main), *ml2, (FOLDER, default_folder)]


def _leaves_out_ml2_conf(root: Path, main: Path) -> bool:
    """Debian's init scripts pass that file only if neutron.conf itself names plain ML2."""
    if not (root / "usr/share/neutron-common/plugin_guess_func").exists():
        return False
    return values_in(main).get(("DEFAULT", "core_plugin")) not in _ML2_NAMES


def is_our_core_plugin(name: str | None) -> bool:
    return name == "calico" or (name or "").endswith(".CalicoPlugin")


def keep_extension_drivers(conf: cfg.ConfigOpts) -> None:
    """If no loaded file sets the extension drivers, take those of the file that was left out.

    Otherwise a cloud would lose port security, or DNS names, just by changing its core plugin.
    """
    origin = conf.get_location("extension_drivers", "ml2")
    is_set = origin is not None and origin.location.is_user_controlled
    if not is_set and (path := _left_out(conf)):
        conf.set_default("extension_drivers", _drivers_in(values_in(path)), "ml2")


def ml2_conf_losses(conf: cfg.ConfigOpts) -> str | None:
    """Say which extension drivers and ``[calico]`` options of that file have no effect."""
    try:
        if not (path := _left_out(conf)):
            return None
        values = values_in(path)
    except (InputError, OSError) as error:
        return f"can't tell what is lost without ml2_conf.ini: {error}"
    # The core plugin always adds qos.
    active = {*read_option(conf, *_DRIVERS), "qos"}
    set_elsewhere = {key for each in loaded_by(conf) for key in values_in(each)}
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
    loaded = loaded_by(conf)
    # RDO passes it through a link, and so may a drop-in folder.
    targets = {each.resolve() for each in loaded}
    beside = (each.parent / ML2_CONF for each in loaded if each.name == "neutron.conf")
    return next((each for each in beside if each.exists() and each.resolve() not in targets), None)


def _drivers_in(values: dict[tuple[str, str], str]) -> list[str]:
    return list(types.List()(values.get(_DRIVERS, "")))
