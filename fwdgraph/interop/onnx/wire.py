"""Protobuf's encoding, as far as it takes to keep weights out of protobuf's messages.

A message copies its bytes on the way in and again on the way out. So large tensors are read from the file,
and written to it, directly. A message is a row of fields: each has a number, a wire type and a value.
"""

from typing import Any, BinaryIO

import onnx

from fwdgraph.files import Parts

SPAN = "fwdgraph.span"  # in a tensor's external_data: where its bytes start and end in the model's own file

_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_PLAIN_DATA = {f"onnx.TensorProto.{name}_data" for name in ("raw", "float", "double")}  # encoded alike
_SMALL_BYTES = 1024


def field(number: int, parts: Parts) -> Parts:
    """The field whose value is these bytes."""
    return [_varint(number << 3 | _WITH_LENGTH) + _varint(sum(map(len, parts))), *parts]


def without_weights(file: BinaryIO, end: int, kind: Any = onnx.ModelProto.DESCRIPTOR) -> bytes:
    """The message from here to `end`, in which each large tensor has a SPAN in place of its data."""
    parts: Parts = []
    while (start := file.tell()) < end:
        number, wire_type = divmod(_read_varint(file), 8)
        length = _length_of_value(file, wire_type)
        stop, known = file.tell() + length, kind.fields_by_number.get(number)
        if stop > end:
            raise ValueError("a field is longer than its message")
        if length > _SMALL_BYTES and known and known.full_name in _PLAIN_DATA:
            span = onnx.StringStringEntryProto(key=SPAN, value=f"{file.tell()} {stop}")
            parts.append(onnx.TensorProto(external_data=[span]).SerializeToString())
            file.seek(stop)
        elif length > _SMALL_BYTES and known and known.message_type:
            parts += field(number, [without_weights(file, stop, known.message_type)])
        else:
            file.seek(start)
            parts.append(file.read(stop - start))
    return b"".join(parts)


def _length_of_value(file: BinaryIO, wire_type: int) -> int:
    if wire_type in _FIXED_BYTES:
        return _FIXED_BYTES[wire_type]
    if wire_type not in (_VARINT, _WITH_LENGTH):
        raise ValueError(f"ONNX has no wire type {wire_type}")
    number = _read_varint(file)
    return number if wire_type == _WITH_LENGTH else 0


def _varint(number: int) -> bytes:
    """Seven bits in each byte, the lowest first. The top bit says that more follow."""
    return bytes([number]) if number < 128 else bytes([128 | number % 128]) + _varint(number >> 7)


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        (byte,) = file.read(1)  # a ValueError at the end of the file
        number |= byte % 128 << shift
        if byte < 128:
            return number
    raise ValueError("a number is longer than 64 bits")
