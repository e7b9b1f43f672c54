"""Triton's interpreter made quicker, with the same values."""

import ctypes
from dataclasses import replace
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from tt_policy_nodes.backends.cuda.gpu import is_interpreted

# The whole address space as one array, so that a kernel's pointers are indices.
_FIRST_ADDRESS = 4096
_MEMORY = (ctypes.c_char * (1 << 48)).from_address(_FIRST_ADDRESS)


@cache
def speed_up_the_interpreter():
    """Most of its time would go to bookkeeping, and to loops over single values."""
    import torch
    from triton import language
    from triton.runtime import interpreter

    if not is_interpreted():
        return  # the compiler must see Triton as it is
    builder, patch, patched = interpreter.interpreter_builder, interpreter._patch_lang, set()

    def patch_once(kernel):
        """Triton swaps its language for NumPy at every call, nested ones too, and back after every launch."""
        if kernel.__module__ not in patched:
            patched.add(kernel.__module__)
            patch(kernel)
        return SimpleNamespace(restore=lambda: None)

    builder.options = replace(builder.options, sanitize_overflow=False)  # it drops the results of those checks
    interpreter._patch_lang = patch_once
    interpreter.np_erf_fp32 = lambda x: torch.tensor(x, dtype=torch.float64).erf_().float().numpy()
    interpreter._interpreter.load, interpreter._interpreter.store = _load, _store

    # Every value of every operation has its type and shape worked out anew.
    interpreter._get_np_dtype = _remembered(interpreter._get_np_dtype, str)
    block_fields = _remembered(_fields_from(language.block_type), lambda kind, shape: (str(kind), *map(int, shape)))
    tensor_fields = _remembered(partial(_fields_from(language.tensor), None), str)
    language.block_type.__init__ = lambda self, kind, shape: vars(self).update(block_fields(kind, shape))
    language.tensor.__init__ = lambda self, handle, kind: vars(self).update(tensor_fields(kind), handle=handle)


def _load(addresses, mask, other, dtype):
    values = np.array(other, dtype)
    values[mask] = np.frombuffer(_MEMORY, dtype)[_index(addresses[mask], values)]
    return values


def _store(addresses, values, mask):
    np.frombuffer(_MEMORY, values.dtype)[_index(addresses[mask], values)] = values[mask]


def _index(addresses, values):
    return (addresses.view(np.int64) - _FIRST_ADDRESS) // values.itemsize


def _fields_from(kind):
    """A function that gives what the present constructor of that class sets."""
    construct = kind.__init__

    def fields(*arguments):
        construct(blank := kind.__new__(kind), *arguments)
        return vars(blank)

    return fields


def _remembered(function, key):
    results = {}

    def remembered(*arguments):
        if (name := key(*arguments)) not in results:
            results[name] = function(*arguments)
        return results[name]

    return remembered
