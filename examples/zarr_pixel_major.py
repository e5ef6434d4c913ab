"""Turns a (frames, height, width) Zarr store into a (height, width, frames) one, with Dask."""

import argparse

import dask.array as da
from dask.distributed import Client, LocalCluster

import restride as rs


def to_pixel_major(src: str, dst: str, tile: int) -> None:
    # restride turns each block where it is, and Dask trades the parts between its workers.
    by_pixel = rs.transpose(da.from_zarr(src), (1, 2, 0))
    by_pixel.rechunk((tile, tile, -1)).to_zarr(dst)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("src")
    parser.add_argument("dst")
    parser.add_argument("--tile", type=int, default=32, help="the side of a chunk, in pixels")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=arguments.workers, **options) as cluster, Client(cluster):
        to_pixel_major(arguments.src, arguments.dst, arguments.tile)


if __name__ == "__main__":
    main()
