"""A sweep as Markdown."""

from dataclasses import dataclass, field

from ..markdown import factor, milliseconds, section, table
from ..targets import mean_of

LAYERS = "layers"


@dataclass
class Timing:
    """One drawn case, in seconds. `groups` are those of a layer: its mode, operation, rank and so on."""

    kind: str
    number: int
    call: str
    groups: tuple[str, ...] = ()
    first_call: float = 0
    seconds: float = 0
    copy: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    failure: str = ""

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__, default="")

    @property
    def speed_up(self) -> float | None:
        return self.peers[self.fastest_peer] / self.seconds if self.peers else None

    @property
    def over_copy(self) -> float | None:
        return self.copy and self.seconds / self.copy


def summary(timings: list[Timing]) -> str:
    timed = [timing for timing in timings if not timing.failure]
    kinds = dict.fromkeys(timing.kind for timing in timed)
    return _means("Kind", {kind: [each for each in timed if each.kind == kind] for kind in kinds})


def details(timings: list[Timing], count: int) -> str:
    timed = [timing for timing in timings if not timing.failure]
    layers = [timing for timing in timed if timing.kind == LAYERS]
    names = [
        name for column in zip(*(each.groups for each in layers), strict=True) for name in sorted({*column})
    ]
    groups = {name: [each for each in layers if name in each.groups] for name in names}
    losses = sorted((each for each in timed if (each.speed_up or 1) < 1), key=lambda each: each.speed_up)
    failures = [[f"{each.kind} {each.number}", each.call, each.failure] for each in timings if each.failure]
    sections = [
        _cases("Every loss", losses),
        _cases("Layers furthest from a copy", sorted(layers, key=lambda each: -each.over_copy)[:count]),
        f"## Layers by group\n\n{_means('Layers', groups)}" if groups else "",
        section("Failures", "These are in no other table.", ["Case", "Call", "Error"], failures, align=False),
    ]
    return "\n\n".join(filter(None, sections))


def _means(heading: str, groups: dict[str, list[Timing]]) -> str:
    rows = []
    for name, members in groups.items():
        speed_ups = [each.speed_up for each in members if each.speed_up]
        rows.append(
            [
                name,
                str(len(members)),
                factor(mean_of(speed_ups)),
                factor(min(speed_ups, default=None)),
                str(sum(speed_up < 1 for speed_up in speed_ups)),
                factor(mean_of([each.over_copy for each in members])),
                factor(max(each.first_call for each in members)),
            ]
        )
    header = [
        heading,
        "Cases",
        "Speed-up",
        "Worst",
        "Losses",
        "Time over the copy's",
        "Longest first call, s",
    ]
    return table(header, rows)


def _cases(heading: str, timings: list[Timing]) -> str:
    rows = [
        [
            f"{each.kind} {each.number}",
            each.call,
            milliseconds(each.seconds),
            each.fastest_peer,
            factor(each.speed_up),
            factor(each.over_copy),
        ]
        for each in timings
    ]
    header = ["Case", "Call", "poolkit, ms", "Fastest peer", "Speed-up", "Time over the copy's"]
    return section(heading, "A layer's shape is (N, C, ...) in either layout.", header, rows)
