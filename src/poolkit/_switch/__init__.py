"""What the switches of all libraries share: `poolkit.enable()`, the counts, and when serving a call pays."""

from poolkit._switch.counts import SERVED, count, switched_on, usage
from poolkit._switch.libraries import disable, enable

__all__ = ["SERVED", "count", "disable", "enable", "switched_on", "usage"]
