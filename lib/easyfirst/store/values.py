"""What a value holds, without the addresses and caches that differ between processes.

A hash of its pickle would not do. That names a tensor by its address and a function by its name,
and holds pandas' caches and the order of sets.
"""

import copyreg
import random
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

SCALARS = (type(None), bool, int, float, complex, str, bytes)
# Timings, and what using an object fills in or counts.
PASSING = {"pandas": {"_cache"}, "sklearn": {"_tree", "refit_time_", "cv_results_"}}


def _is_a(value: Any, module: str, kind: str) -> bool:
    """Without importing the module, which takes seconds."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_tensor(value: Any) -> bool:
    return _is_a(value, "torch", "Tensor")


def numbers_of(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    if str(tensor.layout) != "torch.strided":
        tensor = tensor.to_sparse().coalesce()
        return [list(tensor.shape), tensor.indices().numpy(), numbers_of(tensor.values())]
    return (tensor.cdouble() if tensor.is_complex() else tensor.double()).numpy()


def beyond_csv(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    """What its CSV would lose: the order of categories, and all cells but numbers and text."""
    frame = pd.DataFrame(table)
    parts = [frame.iloc[:, at] for at in range(frame.shape[1])]
    parts += [axis.get_level_values(at) for axis in frame.axes for at in range(axis.nlevels)]
    lost = {"attrs": table.attrs} if table.attrs else {}
    for at, part in enumerate(parts):
        if isinstance(part.dtype, pd.CategoricalDtype) or (
            part.dtype == object and not all(map(pd.api.types.is_scalar, part))
        ):
            lost[str(at)] = part.array
    return lost


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """Plainer values that say as much, for the kinds whose state has more than their content."""
    match value:
        case pd.DataFrame():
            columns = [value.iloc[:, at].array for at in range(value.shape[1])]
            return value.index, value.columns, columns, value.attrs
        case pd.Series():
            return value.index, value.name, value.array, value.attrs
        case pd.Index():
            levels = [value.get_level_values(at).array for at in range(value.nlevels)]
            return list(value.names), levels
        case pd.CategoricalDtype():
            return value.categories, value.ordered
        case np.dtype() | ExtensionDtype():
            return (repr(value),)
        case ExtensionArray():
            return value.dtype, np.asarray(value)
        case np.ma.MaskedArray():
            return value.filled(), np.ma.getmaskarray(value)
        case np.ndarray() if value.dtype.names:  # the bytes between its fields are arbitrary
            return tuple((name, value[name]) for name in value.dtype.names)
        case np.ndarray() if value.dtype.hasobject:
            return (value.tolist(),)
    if _is_a(value, "scipy.sparse", "sparray") or _is_a(value, "scipy.sparse", "spmatrix"):
        cells = value.tocoo(copy=True)
        cells.sum_duplicates()
        return cells.shape, [axis.astype(np.int64) for axis in cells.coords], cells.data
    # Each process seeds these anew, and every SciPy distribution holds the first.
    if value is np.random.mtrand._rand or value is vars(random)["_inst"]:
        return ()
    return None


def state_of(value: Any, mentioned: Collection[str], own: bool) -> tuple[dict[str, Any], list[Any]]:
    """An object's attributes, and what else pickle would save. It raises if pickle would.

    Of a class that is the user's `own`, the attributes count even if it keeps them from pickle.
    """
    lazy = {
        name: type(member)
        for kind in type(value).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, cached_property) or type(member).__name__ == "lazy_property"
    }
    # Whether these have been asked for yet must not matter. Torch keeps parameters in its own.
    wanted = [name for name in lazy if name in mentioned or lazy[name] is not cached_property]
    filled = {name: getattr(value, name, None) for name in wanted}

    reduce = copyreg.dispatch_table.get(type(value))
    saved: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    members = getattr(value, "__dict__", {})
    if isinstance(saved, str):  # pickle knows it by name, as it does np.exp
        if not saved.replace(".", "").isidentifier():
            raise TypeError(saved)
        rest: list[Any] = [] if "__qualname__" in members else [saved]
    else:
        make, arguments, state, *items = list(saved) + [None] * (3 - len(saved))
        is_plain = make is vars(copyreg)["__newobj__"]
        rest = [*arguments[1:]] if is_plain else [make, arguments]
        rest += [list(each) for each in items if isinstance(each, Iterator)]
        if type(state) is not dict:
            rest += [] if state is None else [state]
        members = members if own else state if type(state) is dict else {}
    passing = PASSING.get(type(value).__module__.partition(".")[0], set()).difference(mentioned)
    return {k: v for k, v in members.items() if k not in lazy and k not in passing} | filled, rest
