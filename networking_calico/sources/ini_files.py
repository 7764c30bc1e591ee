"""Neutron's config files one by one, where oslo.config shows only what they add up to."""

from pathlib import Path

from oslo_config import cfg, iniparser

from networking_calico.errors import InputError

ML2_CONF = "plugins/ml2/ml2_conf.ini"  # from the folder of neutron.conf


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
        has_mark = at.line.startswith("\N{BYTE ORDER MARK}")
        cause = "it starts with a byte order mark; save it without" if has_mark else at.msg
        where = f", line {at.lineno}: {cause}"
    return InputError(f"can't parse {path}{where}")
