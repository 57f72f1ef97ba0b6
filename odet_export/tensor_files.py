"""Reading what `torch.save` wrote, without running any pickled code."""

import os
import pickle
from collections import Counter, OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from odet_edge.errors import MissingFileError, ModelError
from odet_edge.inference.model_file import ultralytics_refusal

_LEGACY_START = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # torch's magic number
_STORAGE_TYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


def read_tensors(path: Path) -> Any:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist")
    with path.open("rb") as file:
        try:
            if file.read(len(_LEGACY_START)) == _LEGACY_START:
                return _LegacyReader(file).read()
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can raise a dozen types
            raise _refusal(path, error) from None


def _refusal(path: Path, error: Exception) -> Exception:
    wants_an_import = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
    if not wants_an_import:
        return ModelError(f"{path} is truncated, or not a checkpoint")
    if "ultralytics.nn." in str(error):
        return ultralytics_refusal(path)
    return ModelError(f"{path} holds pickled code, which is never run")


class _LegacyReader:
    """The format before torch 1.6, in which oriented-det publishes.

    From 2.16, torch reads it only with code execution on. It is a row of pickles (two headers,
    the content, the storages' keys) and then each storage as a length and raw values.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._storages: dict[str, Tensor] = {}
        self._bytes_left = os.fstat(file.fileno()).st_size

    def read(self) -> Any:
        self._unpickle()  # the protocol's version
        self._unpickle()  # the writer's byte order and type sizes
        content = self._unpickle()
        keys = self._unpickle()
        if sorted(keys) != sorted(self._storages):
            raise ValueError("the storages are not those that the tensors use")
        for key in keys:
            storage = self._storages[key]
            length = int.from_bytes(self._file.read(8), "little")
            buffer = storage.view(torch.uint8).numpy()
            bytes_read = self._file.readinto(buffer)  # type: ignore[attr-defined]
            if length != len(storage) or bytes_read != storage.nbytes:
                raise EOFError
        return content

    def _unpickle(self) -> Any:
        unpickler = _PlainUnpickler(self._file)
        unpickler.persistent_load = self._storage  # type: ignore[method-assign]
        return unpickler.load()

    def _storage(self, identity: tuple[Any, ...]) -> Tensor:
        _, dtype, key, _, length, _ = identity
        if key not in self._storages:
            # A damaged header must not allocate more than the file could hold.
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError
            self._storages[key] = torch.empty(length, dtype=dtype)
        return self._storages[key]


class _PlainUnpickler(pickle.Unpickler):
    """Builds containers and views of storages, and can import nothing."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "collections.Counter": lambda counts: Counter(dict(counts)),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor_v2": lambda storage, offset, shape, strides, *_: (
                Tensor.as_strided(storage, shape, strides, offset)
            ),
            **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGE_TYPES.items()},
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"unsupported GLOBAL {module}.{name}")
        return allowed[f"{module}.{name}"]
