"""Pydantic's errors on one line."""

from pydantic import ValidationError


def describe_faults(error: ValidationError) -> str:
    return "; ".join(
        (f"{'.'.join(map(str, fault['loc']))}: " if fault["loc"] else "")
        + ("unknown key" if fault["type"] == "extra_forbidden" else fault["msg"])
        for fault in error.errors()
    )
