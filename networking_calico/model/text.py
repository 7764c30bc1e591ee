"""Tenants' text, made safe to show."""


def printable(text: str) -> str:
    """Escape newlines and control characters, so that text can't forge a line or colour one."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
