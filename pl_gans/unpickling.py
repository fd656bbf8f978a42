"""Reads what `torch.save` wrote, without running any code from the file.

Torch's own safe reader takes only zip files. Many published weights, among them those of LPIPS,
HiFi-GAN and pix2pix, are in the format from before torch 1.6, which is read here.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import torch
from torch import Tensor

from pl_gans.files import PathLike

_ZIP, _OLD_MAGIC = b"PK\x03\x04", 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class ForbiddenNameError(pickle.UnpicklingError):
    """A pickle names something that is not on the allow-list. Its argument is that name."""


def _view(storage: Tensor, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    view = storage.as_strided(size, stride, storage.storage_offset() + offset)
    if view.numel() > storage.numel():
        raise ValueError("A tensor is larger than its bytes.")
    return view


_TENSORS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


class AllowList(pickle.Unpickler):
    """Builds tensors and plain values. Any name that it was not given ends the reading.

    Args:
        functions: What stands for each further function that a file may call, by its full name.
        classes: The harmless base class that stands for each class that a file may name.
    """

    def __init__(
        self,
        file: BinaryIO,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        classes: Mapping[str, type] | None = None,
    ) -> None:
        super().__init__(file, encoding="utf-8")
        self.functions, self.classes = {**_TENSORS, **(functions or {})}, classes or {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it names, so it only ever gets new objects.
        if (full_name := f"{module}.{name}") in self.classes:
            return type(name, (self.classes[full_name],), {})
        if full_name in self.functions:
            return lambda *arguments: self.functions[full_name](*arguments)
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return name
        raise ForbiddenNameError(full_name)


class _OldContent(AllowList):
    """Makes a flat tensor for each storage, whose values follow the pickle in the file."""

    def __init__(self, file: BinaryIO, room: int) -> None:
        # Training scripts often save their command line beside the weights.
        super().__init__(file, classes={"argparse.Namespace": object})
        self.room, self.storages = room, dict[str, Tensor]()

    def persistent_load(self, identity: Any) -> Tensor:
        _, kind, key, _, count, part = identity
        if key not in self.storages:
            self.room -= count * _STORAGE_TYPES[kind].itemsize
            if self.room < 0:
                raise EOFError("The tensors are larger than the file.")
            self.storages[key] = torch.zeros(count, dtype=_STORAGE_TYPES[kind])
        return self.storages[key].narrow(0, *part[1:]) if part else self.storages[key]


def read_old_format(file: io.BufferedReader | io.BytesIO) -> Any:
    """Three pickles of header, one of content, one of the storages' keys, and then their bytes."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        if AllowList(file).load() != _OLD_MAGIC:
            raise ValueError("This was not written by torch.save.")
        _protocol, _system = AllowList(file).load(), AllowList(file).load()
        result = (reader := _OldContent(file, size)).load()
        keys = AllowList(file).load()
    except ForbiddenNameError:
        raise
    except pickle.UnpicklingError as error:  # Callers take that type for an unsafe file.
        raise ValueError(error) from error
    if sorted(keys) != sorted(reader.storages):
        raise ValueError("The file lists other storages than it uses.")
    for storage in map(reader.storages.__getitem__, keys):
        count = int.from_bytes(file.read(8), "little")
        read = file.readinto(storage.view(torch.uint8).numpy().data)
        if (count, read) != (storage.numel(), storage.nbytes):
            raise EOFError("A storage's bytes are missing.")
    return result


def load_tensors(path: PathLike, mapped: bool = False) -> Any:
    """A file's tensors and plain values, on the CPU. Other objects raise `UnpicklingError`.

    `mapped` reads a zip file's tensors only when they are touched.
    """
    with open(path, "rb") as file:
        if file.read(len(_ZIP)) != _ZIP:
            return read_old_format(file)
    return torch.load(path, "cpu", weights_only=True, mmap=mapped and zipfile.is_zipfile(path))
