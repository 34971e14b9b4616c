"""Watches: each remembers one piece of mutable state, tells whether it is still the same, and can put it back."""

import abc
import functools
import gc
import operator
import pickle
import random
import types
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

#: Stands for a variable, attribute or item that isn't there.
MISSING: Any = object()
NUMBERS = bool, int, float, complex, np.number, np.bool_
GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random


def same(a: Any, b: Any) -> bool:
    """Whether they are one object, or numbers or strings that nothing tells apart. 0.0 differs from -0.0."""
    return a is b or (type(a) is type(b) and isinstance(a, (*NUMBERS, str)) and repr(a) == repr(b))


class Watch(abc.ABC):
    def __init__(self, owner: Any) -> None:
        self.owner = owner

    @property
    def place(self) -> Hashable:
        """Equal for watches on the same state."""
        return type(self), id(self.owner)

    @abc.abstractmethod
    def holds(self) -> bool:
        """Whether the state is as it was."""

    def has_changed(self) -> bool:
        """Also true after a change that leaves earlier results right."""
        return not self.holds()

    def restore(self) -> None:  # noqa: B027 - not all state can be put back
        """Puts the state back."""

    def stored(self) -> Iterable[Any]:
        """The Python objects that the state holds now."""
        return ()

    def is_filled(self) -> bool:
        """Whether a change only supplied what was missing or None, as a cache does."""
        return False


class Binding(Watch):
    """One variable, attribute or item. `read(owner, key, MISSING)` gives its value."""

    def __init__(self, owner: Any, key: Any, read: Callable[[Any, Any, Any], Any]) -> None:
        self.owner, self.key, self.read, self.value = owner, key, read, read(owner, key, MISSING)

    @property
    def place(self) -> Hashable:
        return id(self.owner), self.read, self.key

    def holds(self) -> bool:
        return same(self.read(self.owner, self.key, MISSING), self.value)

    def restore(self) -> None:
        self.assign(self.value)

    def assign(self, value: Any) -> None:
        """MISSING deletes what is there."""
        assign, delete = (operator.setitem, operator.delitem) if self.read is dict.get else (setattr, delattr)
        if value is not MISSING:
            assign(self.owner, self.key, value)
        elif self.read(self.owner, self.key, MISSING) is not MISSING:
            delete(self.owner, self.key)

    def stored(self) -> Iterable[Any]:
        return (self.read(self.owner, self.key, MISSING),)

    def is_filled(self) -> bool:
        return self.value is MISSING or self.value is None


class Cell(Binding):
    """A variable of an enclosing function."""

    def __init__(self, cell: types.CellType) -> None:
        super().__init__(cell, "cell_contents", _cell_contents)


def _cell_contents(cell: types.CellType, name: str, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable isn't set yet
        return default


def own_attribute(kind: type, name: str, default: Any) -> Any:
    """What the class itself defines, without its bases and without calling a descriptor."""
    return kind.__dict__.get(name, default)


def raw_attribute(item: Any, name: str, default: Any) -> Any:
    """As `getattr`, but past a `__getattribute__` that the class defines."""
    try:
        return object.__getattribute__(item, name)
    except (AttributeError, TypeError):
        return getattr(item, name, default)


def referent(reference: weakref.ref, _: None, default: Any) -> Any:
    return weakref.ref.__call__(reference)


def context_value(variable: Any, _: None, default: Any) -> Any:
    return variable.get(default)


class Cache(Watch):
    """The results that a `functools.cache` or `lru_cache` holds. More may be added."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.misses = owner, owner.cache_info().misses
        self.entries = list(self.stored())
        self.ids = set(map(id, self.entries))

    def stored(self) -> Iterable[Any]:
        """Only the collector can list them. It gives the table, and then the entries of one with a size limit."""
        parts = [x for x in gc.get_referents(self.owner) if x is not vars(self.owner) and not isinstance(x, type)]
        if self.owner.cache_info().maxsize is not None:
            return [x for x in parts if not _is_table_of_links(x)]
        return [value for part in parts if type(part) is dict for value in part.values()]

    def holds(self) -> bool:
        return self.ids.issubset(map(id, self.stored()))

    def has_changed(self) -> bool:
        info = self.owner.cache_info()
        return bool(info.currsize and info.misses != self.misses) or not self.holds()

    def restore(self) -> None:
        self.owner.cache_clear()

    def is_filled(self) -> bool:
        return True


def _is_table_of_links(item: Any) -> bool:
    return type(item) is dict and type(next(iter(item.values()), None)).__name__ == "_lru_list_elem"


class Items(Watch):
    """Which objects a list, set or deque holds, in order."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.items = owner, list(owner)

    def holds(self) -> bool:
        owner, items = self.owner, self.items
        if len(owner) != len(items):
            return False
        # The slow comparison takes a copy, since another thread may change the container meanwhile.
        return all(map(operator.is_, owner, items)) or all(map(same, list(owner), items))

    def restore(self) -> None:
        self.assign(self.items)

    def assign(self, items: Iterable[Any]) -> None:
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(items)

    def stored(self) -> Iterable[Any]:
        return list(self.owner)


class Keys(Items):
    """Which keys a dict has, in order. Each value has a Binding."""

    def __init__(self, owner: dict) -> None:
        super().__init__(owner)
        self.values = list(owner.values())

    def restore(self) -> None:
        """Values that are still there stay as they are: another thread may have set them."""
        before = dict(zip(self.items, self.values, strict=True))
        for key in [key for key in list(self.owner) if key not in before]:
            del self.owner[key]
        if list(self.owner) != self.items:
            for key, value in before.items():
                self.owner[key] = self.owner.pop(key, value)

    def stored(self) -> Iterable[Any]:
        known = set(self.items)
        return [value for key, value in list(self.owner.items()) if key not in known]

    def is_filled(self) -> bool:
        return len(self.owner) > len(self.items) and all(map(same, self.owner, self.items))

    def added(self) -> list[Hashable]:
        return list(self.owner)[len(self.items) :]


class Names(Watch):
    """Which attributes a class or module has, but for Python's own bookkeeping. Each value has a Binding."""

    def __init__(self, owner: type | types.ModuleType) -> None:
        self.owner, self.count, self.names = owner, len(vars(owner)), public_names(owner)

    def holds(self) -> bool:
        return len(vars(self.owner)) == self.count or public_names(self.owner) == self.names

    def restore(self) -> None:
        for name in set(public_names(self.owner)) - set(self.names):
            delattr(self.owner, name)

    def stored(self) -> Iterable[Any]:
        return [vars(self.owner)[name] for name in public_names(self.owner)]

    def is_filled(self) -> bool:
        return True


def public_names(owner: type | types.ModuleType) -> list[str]:
    """All but `__doc__` and the like. Special methods count."""
    return [name for name, value in list(vars(owner).items()) if not name.startswith("__") or callable(value)]


class Elements(Watch):
    """An array's shape, dtype and values."""

    def __init__(self, owner: np.ndarray) -> None:
        self.owner, self.plain = owner, functools.partial(np.ndarray.view, owner, np.ndarray)
        self.outline, self.content = (owner.shape, owner.dtype, owner.strides), self.plain().tobytes("A")
        # startswith compares with a buffer in place, where tobytes would copy it.
        is_buffer = owner.flags.forc and owner.dtype.kind in "biufc"
        self.buffer = self.plain().ravel("A") if is_buffer else None

    def holds(self) -> bool:
        owner = self.owner
        if (owner.shape, owner.dtype, owner.strides) != self.outline:
            return False
        if self.buffer is None:
            return bool(self.plain().tobytes("A") == self.content)
        return bool(self.content.startswith(self.buffer.data))

    def restore(self) -> None:
        shape, dtype, _ = self.outline
        if (self.owner.shape, self.owner.dtype) == (shape, dtype) and self.owner.flags.writeable:
            order = "F" if self.owner.flags.fnc else "C"
            self.plain()[...] = np.frombuffer(self.content, dtype).reshape(shape, order=order)  # type: ignore[call-overload]


class Reading(Watch):
    """State that is known only by what `read` says of it."""

    def __init__(self, owner: Any, read: Callable[[Any], Any]) -> None:
        self.owner, self.read, self.value = owner, read, read(owner)

    def holds(self) -> bool:
        return bool(self.read(self.owner) == self.value)


def address(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype


def pickled(item: Any) -> bytes | None:
    """None if it can't be pickled."""
    try:
        return pickle.dumps(item, protocol=5)
    except Exception:  # noqa: BLE001 - each class fails in its own way
        return None


class Stream(Watch):
    """How far a random generator has come."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner.bit_generator if isinstance(owner, np.random.Generator) else owner
        self.state = self._state()
        self.content = pickle.dumps(self.state)

    def _state(self) -> Any:
        if isinstance(self.owner, np.random.BitGenerator):
            return self.owner.state, getattr(self.owner.seed_seq, "n_children_spawned", 0)
        return self.owner.getstate() if isinstance(self.owner, random.Random) else self.owner.get_state(legacy=False)

    def holds(self) -> bool:
        return pickle.dumps(self._state()) == self.content

    def restore(self) -> None:
        if isinstance(self.owner, np.random.BitGenerator):
            self.owner.state = self.state[0]
        else:
            (self.owner.setstate if isinstance(self.owner, random.Random) else self.owner.set_state)(self.state)
