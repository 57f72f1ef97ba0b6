"""The threads that read and search a scene's windows."""

from collections.abc import Callable
from typing import NamedTuple

from odet_edge.inference.network import Network


class Workers(NamedTuple):
    threads: int
    # The network, set up to share the cores among this many windows at once.
    network_for: Callable[[int], Network]
    # For a scene's last window, which would leave the other cores idle.
    on_all_cores: Network | None = None
    # Whether every input is padded to a whole window, so that a small one is no quicker.
    has_fixed_shape: bool = False
