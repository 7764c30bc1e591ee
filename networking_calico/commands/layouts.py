"""Which config files Neutron's services read on this host, by how each distribution starts them."""

from pathlib import Path

from networking_calico.sources import ini_files

FILE, FOLDER = "--config-file", "--config-dir"

Sources = list[tuple[str, Path]]

_ML2_NAMES = ("ml2", "neutron.plugins.ml2.plugin.Ml2Plugin")
# The services that may run the driver's workers.
_SERVICES = ("neutron-periodic-workers", "neutron-server")


def of_the_services(root: Path) -> list[tuple[str, str]]:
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
    ml2 = [] if _leaves_out_ml2_conf(root, main) else [(FILE, main.parent / ini_files.ML2_CONF)]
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
    return ini_files.values_in(main).get(("DEFAULT", "core_plugin")) not in _ML2_NAMES
