"""A stand-in for Google Cloud Storage, which only fsspec can reach: FOLDER FLAG..."""

import sys

import fsspec
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from boid_jax.main import main


class Bucket(DirFileSystem):
    protocol = ("gcs", "gs")

    def __init__(self, folder=None, **_):
        super().__init__(str(folder or sys.argv[1]), LocalFileSystem(auto_mkdir=True))

    def _join(self, path):
        return super()._join(path.removeprefix("gs://") if isinstance(path, str) else path)


if __name__ == "__main__":
    for protocol in Bucket.protocol:
        fsspec.register_implementation(protocol, Bucket, clobber=True)
    main(sys.argv[2:])
