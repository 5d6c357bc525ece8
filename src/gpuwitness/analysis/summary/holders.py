"""Sorts time that was kept by who held the engine into one process's own and other people's."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_table import RESIDENT, Owner
from gpuwitness.report.activity import Preemptor


class Holders(NamedTuple):
    """As `owner` sees them."""

    ids: Resolver
    owner: Owner

    def is_own(self, holder: Owner) -> bool:
        """A kernel starts while its context holds the engine, which names the first resident."""
        return holder == RESIDENT or self.ids.as_listed(holder) == self.owner

    def own(self, amounts: Mapping[Owner, int]) -> int:
        return sum(amount for holder, amount in amounts.items() if self.is_own(holder))

    def others(self, amounts: Mapping[Owner, int]) -> Counter[Owner]:
        return +Counter({holder: amount for holder, amount in amounts.items() if not self.is_own(holder)})

    def named(self, holder: Owner, held_ns: int) -> Preemptor:
        who = self.ids.identify(holder)
        return Preemptor(
            pid=who.pid,
            driver_pid=who.driver_pid,
            name=who.name,
            held_ns=held_ns,
            script=who.script,
            rank=who.rank,
            is_job=bool(self.ids.belongs(holder)),
        )

    def listed(self, held_ns: Mapping[Owner, int]) -> list[Preemptor]:
        """The others, longest first."""
        return [self.named(*each) for each in self.others(held_ns).most_common()]
