"""The operations, one file each: fields, checks, result types, reducer and derivative.

A `size` holds the extents of the pooled axes before pooling. A *tap* is a position inside a window, numbered
in row-major order; an *index* is a row-major position among the pooled axes of the input. Both use all ones
for "none". torch.compile traces the making and checking of an operation, where extents may be symbolic.
"""
