"""The ways to convert a scientific file. Each runs in a process of its own.

A contender imports only what it uses, since its time and its memory are the whole process's.
The peers have no budget, so each works in parts that fit restride's.
"""

import os
import sys

MEMORY = 256 << 20
CUBE, SHARD = (64, 64, 64), (64, 256, 256)
SERIES_TILE = 32
IMAGE_CHUNKS = (1, 1, 16, 256, 256)
IMAGE_LEVELS = 4
_ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}


def restride_rechunk(src: str, dst: str, shards: tuple | None = None) -> None:
    import restride as rs

    rs.files.copy(src, dst, memory=MEMORY, chunks=CUBE, shards=shards)


def restride_shard(src: str, dst: str) -> None:
    restride_rechunk(src, dst, SHARD)


def tensorstore_rechunk(src: str, dst: str, shards: tuple | None = None) -> None:
    import tensorstore as ts

    x = ts.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": src}}).result()
    y = ts.open(
        {"driver": "zarr3", "kvstore": {"driver": "file", "path": dst}},
        create=True,
        shape=x.shape,
        dtype=x.dtype,
        chunk_layout=ts.ChunkLayout(read_chunk_shape=CUBE, write_chunk_shape=shards or CUBE),
        codec=ts.CodecSpec({"driver": "zarr3", "codecs": [_ZSTD]}),
    ).result()
    # One slab is written while the next is read.
    writing = None
    for start in range(0, x.shape[0], CUBE[0]):
        slab = slice(start, min(start + CUBE[0], x.shape[0]))
        values = x[slab].read().result()
        if writing:
            writing.result()
        writing = y[slab].write(values, can_reference_source_data_indefinitely=True)
    writing.result()


def tensorstore_shard(src: str, dst: str) -> None:
    tensorstore_rechunk(src, dst, SHARD)


def restride_time_last(src: str, dst: str) -> None:
    import restride as rs

    chunks = {"lat": SERIES_TILE, "lon": SERIES_TILE, "time": -1}
    rs.files.transpose(
        src, dst, ("lat", "lon", "time"), memory=MEMORY, chunks=chunks, compression="zstd"
    )


def xarray_time_last(src: str, dst: str) -> None:
    import xarray as xr

    data = xr.open_dataset(src, chunks={"time": 64}, mask_and_scale=False)
    data = data.transpose("lat", "lon", "time").drop_encoding()
    data.chunk(lat=SERIES_TILE, lon=SERIES_TILE, time=-1).to_zarr(dst, consolidated=False)


def restride_image(src: str, dst: str) -> None:
    import restride as rs

    rs.files.copy(
        src, dst, memory=MEMORY, chunks=IMAGE_CHUNKS, compression="zstd", levels=IMAGE_LEVELS
    )


def ngff_zarr_image(src: str, dst: str) -> None:
    import ngff_zarr

    ngff_zarr.config.memory_target = MEMORY
    ((_, image),) = ngff_zarr.tiff_file_to_ngff_images(src)
    chunks = dict(zip("tczyx", IMAGE_CHUNKS, strict=True))
    factors = [dict.fromkeys("zyx", 2**level) for level in range(1, IMAGE_LEVELS)]
    means = ngff_zarr.Methods.ITKWASM_BIN_SHRINK  # As `box`. Its default, a Gaussian, is more work.
    levels = ngff_zarr.to_multiscales(image, factors, means, chunks=chunks, cache=False)
    ngff_zarr.to_ngff_zarr(dst, levels, version="0.5")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    os.sync()
    with open("/proc/self/status") as status:
        print(status.read().partition("VmHWM:")[2].split()[0])
