"""The loops. A schedule's file says when it applies, and holds its parameters and its kernel.

A CPU's schedules are imported with poolkit, so that forked workers need not each import them. A GPU's are
imported by the first plan that needs them.
"""

from poolkit._schedules import cpu as cpu
