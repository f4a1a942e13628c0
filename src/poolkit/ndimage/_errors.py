"""Errors that programs written for SciPy catch, and so do those written for the rest of poolkit."""

import numpy as np


class ArgumentError(ValueError, TypeError, RuntimeError):
    """A bad argument. SciPy raises one of these three classes, by no rule that a caller could follow."""


class AxisError(ArgumentError, np.exceptions.AxisError):
    """An axis that the input does not have."""
