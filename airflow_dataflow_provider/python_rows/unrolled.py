"""The loop that calls a row function, written out for a given number of columns.

Building a dict and checking it one key at a time, in straight-line code, is twice as fast as any loop over the keys.
Only counts go into the source: names are passed as values.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

_PRESIZED_KEYS = 15
"""CPython makes a dict display of up to this many keys at its full size. A longer one starts small and grows."""

_SOURCE = """
def loop(fn, halted, failed, irregular, numbered_rows, size, {keys} {changed_keys} places, {lists}):
    for place, {values} in numbered_rows:
        if halted:
            break
        row = {{{display}}}; {stores}
        try:
            result = fn(row)
            if result is None:
                continue
            if {overlay} and result is not row and type(result) is dict:
                result = row | result
            if (result is row or type(result) is dict) and len(result) == size and not is_tracked(result):
                try:
                    if {unchanged} True:
                        {take_changed}
                        places.append(place); {append_changed}
                        continue
                except KeyError:
                    pass
            size = -1
            irregular(place, result, row)
        except Exception as error:
            if failed(place, error):
                break
"""


@functools.lru_cache(maxsize=256)
def unrolled_loop(width: int, unchanged: tuple[int, ...], changed: int, overlay: bool) -> Callable[..., None]:
    """A loop over rows of `width` values, which expects each result to look like those before it.

    A result is regular if it has `size` keys, holds no list or dict, and has the very values that went in at the
    places `unchanged`. The loop appends the place and the `changed` other values of each to lists of their own. The
    first result that is not regular, and all after it, go to `irregular`. It ends early if `failed` returns true.
    """
    source = _SOURCE.format(
        keys="".join(f"k{n}, " for n in range(width)),
        values="".join(f"v{n}, " for n in range(width)),
        display="".join(f"k{n}: v{n}, " for n in range(min(width, _PRESIZED_KEYS))),
        stores="".join(f"row[k{n}] = v{n}; " for n in range(_PRESIZED_KEYS, width)),
        unchanged="".join(f"result[k{n}] is v{n} and " for n in unchanged),
        changed_keys="".join(f"c{n}, " for n in range(changed)),
        lists="".join(f"list{n}, " for n in range(changed)),
        take_changed="".join(f"new{n} = result[c{n}]; " for n in range(changed)),
        append_changed="".join(f"list{n}.append(new{n}); " for n in range(changed)),
        overlay=overlay,
    )
    namespace: dict[str, Any] = {"is_tracked": gc.is_tracked}
    exec(compile(source, "<row loop>", "exec"), namespace)
    return namespace["loop"]
