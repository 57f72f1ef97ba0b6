"""What the pictures of results share."""

_PALETTE = "#ffd60a #ff375f #30e0ff #7cff4f #ff9f0a #bf7bff #ff7be5 #3b82ff #00d6a0 #ffffff".split()


def class_colour(label: int) -> str:
    return _PALETTE[label % len(_PALETTE)]
