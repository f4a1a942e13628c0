"""What Dask arrays and stores share: an operation runs on one piece of them at a time."""
