"""Finds the bad node from all-reduces between pairs. It must fail with a partner known to work, or alone."""

from __future__ import annotations

from itertools import combinations

from ._records import Trial

_MAX_ROUNDS = 4
#: A pair below this fraction of the best pair's bandwidth is slow.
_SLOW_SHARE = 0.5


class Search:
    """The search so far. Every node builds it from the same trials, so all agree on the next round."""

    def __init__(self, trials: list[Trial]) -> None:
        whole, *self._trials = trials
        self._nodes = whole.nodes
        #: The all-reduce of all nodes worked, so the search is for a slow node and not a failing one.
        self._for_speed = whole.ending == "ok"
        self.pairs = [trial for trial in self._trials if len(trial.nodes) == 2]
        self._working = [trial for trial in self.pairs if trial.ending == "ok"]
        self.best_busbw = max((trial.busbw_bytes_per_second for trial in self._working), default=0)
        #: The nodes that were in a good pair.
        self._cleared = {node for trial in self.pairs if self._is_good(trial) for node in trial.nodes}

    def _is_good(self, trial: Trial) -> bool:
        slow = self._for_speed and trial.busbw_bytes_per_second < self.best_busbw * _SLOW_SHARE
        return trial.ending == "ok" and not slow

    def _is_bad(self, trial: Trial) -> bool:
        if trial.ending == "unfinished":  # it counts as bad only if the working pairs took far less time
            return bool(self._working) and trial.seconds > 2 * max(other.seconds for other in self._working)
        return trial.ending != "ok" if len(trial.nodes) == 1 else not self._is_good(trial)

    def culprits(self) -> dict[int, Trial]:
        """Returns each bad node, with the trial that shows it."""
        found = {}
        for trial in filter(self._is_bad, self._trials):
            suspects = [node for node in trial.nodes if node not in self._cleared]
            if len(suspects) == 1:
                found[suspects[0]] = trial
        return found

    def bad_links(self) -> list[Trial]:
        """Returns the pairs that fail although each of the two works with another node."""
        return [trial for trial in self.pairs if self._is_bad(trial) and self._cleared.issuperset(trial.nodes)]

    def next_round(self, rounds_done: int) -> list[list[int]]:
        """Returns the groups to try next, which share no node. It is empty once the search is over."""
        if any(len(trial.nodes) == 1 for trial in self._trials) or len(self._nodes) == 1:
            return []
        if len(self._nodes) > 2 and rounds_done < _MAX_ROUNDS and (groups := self._next_pairs()):
            return groups
        # If no pair works, try each node alone.
        return [] if self._cleared or self._for_speed else [[node] for node in self._nodes]

    def _next_pairs(self) -> list[list[int]]:
        settled = self._cleared | set(self.culprits())
        suspects = [node for node in self._nodes if node not in settled]
        if self._cleared:
            candidates = [(suspect, good) for suspect in suspects for good in sorted(self._cleared)]
        else:
            candidates = list(combinations(suspects, 2))
        if self._for_speed and len(self._nodes) == 3:  # any two pairs share a node, so time all three pairs
            candidates = list(combinations(self._nodes, 2))
        tried = {frozenset(trial.nodes) for trial in self.pairs}
        groups: list[list[int]] = []
        taken: set[int] = set()
        for pair in candidates:
            if taken.isdisjoint(pair) and frozenset(pair) not in tried:
                groups.append(sorted(pair))
                taken.update(pair)
        return groups
