"""A model of an H100's time for poolkit's kernels, which needs no GPU. Its figures are not measurements.

It runs a sample of each launch's blocks in the tests' PTX interpreter to learn their addresses, counts the
instructions that `ptxas` makes of the kernel, and takes the slowest of the chip's units.
"""
