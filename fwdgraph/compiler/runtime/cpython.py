"""What native code needs from CPython and NumPy, and a check that they are laid out as it assumes."""

import ctypes
import functools
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

import numpy as np

from fwdgraph.compiler.runtime.ndarrays import CLEAN, WRITABLE, Field
from fwdgraph.compiler.runtime.numbers import SCALAR_VALUE, TYPES
from fwdgraph.errors import CompileError
from fwdgraph.ir.arrays import Array

_FAST_CALL_WITH_KEYWORDS = 0x80 | 0x02
_NEW_FROM_DESCR = 94  # its place in NumPy's table of C functions
_FUNCTIONS = """
    Py_IncRef Py_DecRef _Py_NoneStruct PyErr_NoMemory PyEval_RestoreThread
    PyEval_SaveThread PyFloat_FromDouble PyMem_RawFree PyMem_RawMalloc PyObject_GetAttr PyObject_Vectorcall
    PyTuple_GetItem PyTuple_New PyTuple_SetItem PyTuple_Size PyList_GetItem PyList_SetItem
    PyDict_GetItem PyErr_Clear PyFloat_AsDouble PyLong_AsLongLongAndOverflow
    PyErr_CheckSignals PyErr_Occurred PyGILState_Ensure PyGILState_Release PyTime_PerfCounterRaw
    PyThread_allocate_lock PyThread_acquire_lock PyThread_release_lock PyThread_start_new_thread
"""


class Owner:
    """The `self` of a builtin. Native code finds its `context`, an array, at a fixed place."""

    __slots__ = ("context",)
    context: Array


def _api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _read(address: int, kind: Any = ctypes.c_int64) -> int:
    return int(kind.from_address(address).value)


@functools.cache
def symbols() -> dict[str, int]:
    _check_layout()
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    table = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, None)
    return {
        **{
            name: ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))
            for name in _FUNCTIONS.split()
        },
        **{name: id(kind) for name, kind in TYPES.items()},
        "type_dict": id(dict),
        "type_str": id(str),
        "PyArray_Type": id(np.ndarray),
        "PyArray_NewFromDescr": _read(table + 8 * _NEW_FROM_DESCR),
    }


def _check_layout() -> None:
    probe = np.zeros((3, 5), ">f4")
    array, dtype = id(probe), id(probe.dtype)
    owner, scalar = Owner(), np.int32(12345)
    owner.context = probe
    if not (
        sys.implementation.name == "cpython"
        and sys.byteorder == "little"
        and sys.maxsize > 2**32
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
        and _read(id(owner) + Field.CONTEXT) == array
        and _read(array + Field.TYPE) == id(np.ndarray)
        and _read(array + Field.DATA) == probe.ctypes.data
        and _read(array + Field.RANK, ctypes.c_int32) == 2
        and _read(array + Field.DTYPE) == dtype
        and _read(_read(array + Field.SHAPE) + 8) == 5
        and _read(array + Field.FLAGS, ctypes.c_int32) & (CLEAN | WRITABLE) == CLEAN | WRITABLE
        and _read(dtype + Field.KIND, ctypes.c_uint8) == ord("f")
        and _read(dtype + Field.BYTE_ORDER, ctypes.c_uint8) == ord(">")
        and _read(dtype + Field.ITEM_SIZE) == 4
        and _read(id(scalar) + SCALAR_VALUE, ctypes.c_int32) == scalar
    ):
        raise CompileError("compiled code needs NumPy 2 on a 64-bit, little-endian CPython that has the GIL")


class MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _definition(name: str, address: int, doc: str) -> MethodDef:
    """It is kept for good, since CPython still reads it while it frees a function."""
    return MethodDef(name.encode(), address, _FAST_CALL_WITH_KEYWORDS, doc.encode(errors="replace"))


def builtin(name: str, address: int, owner: Owner | None, doc: str = "") -> Callable[..., Any]:
    """The native function at this address, as a builtin that keeps `owner`, its `self`, alive."""
    new = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new(ctypes.addressof(_definition(name, address, doc)), owner, None)
    return function
