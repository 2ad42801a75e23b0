"""Many streams and sharded fits on Dask."""
