"""Which parameters to pack ahead. That pays only for those that stay the same for several calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

from tracejit.pytorch.plan import Plan, picker
from tracejit.pytorch.sharing import can_watch

_CALLS_BEFORE_PACKING = 8

_version = attrgetter("_version")


class Packing:
    """For one set of parameters. Some are restless: those that are trained, and any that has changed before
    two calls in a row. One plan takes those as inputs, and another, for while they rest, packs them too.
    """

    def __init__(self, parameters: Sequence[int], trained: Iterable[int]) -> None:
        self._parameters = parameters
        self._restless = set(trained) & set(parameters)
        self._pick_versioned = picker(sorted(self._restless))
        self._plans: dict[bool, Plan] = {}  # by whether it packs all
        self._versions = self._calls_at_rest = 0
        self._last_changed: set[int] = set()

    def _packs_all(self, arguments: Sequence[Any]) -> bool:
        """Versions are only a hint, which costs nothing while parameters do change."""
        if not self._restless:
            return True
        versions = sum(map(_version, self._pick_versioned(arguments)))
        self._calls_at_rest = self._calls_at_rest + 1 if versions == self._versions else 0
        self._versions = versions
        return self._calls_at_rest >= _CALLS_BEFORE_PACKING

    def _note_changes(self, changed: set[int], arguments: Sequence[Any]) -> None:
        again, self._last_changed = changed & self._last_changed, changed
        if again:
            self._calls_at_rest = 0
        if again - self._restless:
            self._restless |= again
            self._pick_versioned = picker([n for n in self._restless if not arguments[n].is_inference()])
            self._plans.pop(False, None)

    def plan(self, arguments: Sequence[Any], new_plan: Callable[[list[int], Sequence[Any]], Plan]) -> Plan:
        packs_all = self._packs_all(arguments)
        if plan := self._plans.get(packs_all):
            changed = plan.refresh(plan.pick_weights(arguments))
            if changed or self._last_changed:
                self._note_changes(set(changed), arguments)
            if not changed or all(can_watch([arguments[index] for index in changed])):
                return plan
        packed = [n for n in self._parameters if packs_all or n not in self._restless]
        watched = compress(packed, can_watch([arguments[n] for n in packed]))
        plan = self._plans[packs_all] = new_plan(list(watched), arguments)
        return plan
