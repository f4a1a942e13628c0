"""Medians, masks, edges and the drop-ins, beside scipy.ndimage, OpenCV and xarray, on one thread."""
