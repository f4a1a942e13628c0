"""A CPU's schedules, in order of preference. Each but the last may decline a loop nest."""

from poolkit._schedules import footprints, passes
from poolkit._schedules.cpu import (
    across_channels,
    across_covered,
    across_lines,
    across_planes,
    across_taps,
    along_row,
    carry_along_row,
    channels_in_buffer,
    chords,
    long_scan,
    phases,
    ranking,
    rows_then_columns,
    running_sums,
    scan_along_row,
    send_to_winners,
    splitting,
    spread_flat,
    tallying,
)

SCHEDULES = (
    # For particular reducers.
    ranking.ranks_across_taps,
    ranking.histogram_ranks,
    ranking.sliding_ranks,
    ranking.histogram_modes,
    tallying.tally,
    rows_then_columns.rows_then_columns,
    spread_flat.spread_flat,
    send_to_winners.send_to_winners,
    # Those that share work between overlapping windows, or split it up.
    passes.lift_first,
    chords.chords,
    footprints.weigh_by_axis,
    footprints.every_tap,
    phases.phases,
    splitting.split_window,
    carry_along_row.carry_along_row,
    running_sums.running_sums,
    across_lines.across_lines,
    scan_along_row.scan_along_row,
    splitting.pass_per_axis,
    long_scan.long_scan,
    # Those that fold every tap of every window.
    along_row.along_row,
    scan_along_row.scan_short_windows,
    across_planes.across_planes,
    across_taps.across_taps,
    across_covered.across_covered,
    channels_in_buffer.channels_in_buffer,
    across_channels.across_channels,
)
