"""Wording that messages share."""


def counted(count: int, noun: str) -> str:
    """A number with its noun, which must take a plain "s".

    >>> counted(1, "image"), counted(1200, "image")
    ('1 image', '1,200 images')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
