"""The one error of the simulated GPU."""


class Fault(AssertionError):
    """Something that a GPU would refuse, or whose outcome PTX leaves undefined."""
