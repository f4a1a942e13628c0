"""A GPU's schedules, in order of preference. Each but the last may decline a loop nest.

Neighbouring threads take neighbouring data, so that accesses coalesce.
"""

from poolkit._schedules import footprints, passes
from poolkit._schedules.gpu import (
    max_gradient,
    shared_network,
    sorted_tile,
    splitting,
    staged_chords,
    staged_fold,
    staged_gradient,
    staged_weights,
    tallying,
    team_per_window,
    thread_per_tile,
)

SCHEDULES = (
    shared_network.shared_network,
    sorted_tile.sorted_tile,
    tallying.mode_with_boundary,
    tallying.tally,
    staged_gradient.staged_gradient,
    staged_fold.staged_fold,
    staged_weights.staged_weights,
    max_gradient.winners_by_axis,
    max_gradient.ask_windows,
    passes.lift_first,
    footprints.weigh_by_axis,
    staged_chords.staged_chords,
    footprints.every_tap,
    splitting.pass_per_axis,
    team_per_window.team_per_window,
    thread_per_tile.along_row,
    thread_per_tile.across_channels,
)
