"""How far a link's error counters may rise."""

from typing import NamedTuple


class Limit(NamedTuple):
    """A rise fails when it reaches both. `least` keeps one stray error in a short window from counting."""

    least: int
    per_hour: float = 0

    def over(self, seconds: float, *, watched: bool) -> int:
        """The least rise that fails in that time. Unless a test `watched` it, single events do not count."""
        return max(self.least, int(self.per_hour * seconds / 3600) + 1, 0 if watched else UNWATCHED_EVENTS)


UNWATCHED_EVENTS = 3
"""Between tests a cable may have been reseated or a switch restarted."""

FLAP_COUNTERS = ("link_downed", "link_down_events_phy")
_BIT_ERRORS = Limit(10, 120)
_DISCARDS = Limit(100, 3600)
LINK_LIMITS = {
    "symbol_error": _BIT_ERRORS,
    "rx_pcs_symbol_err_phy": _BIT_ERRORS,
    "rx_crc_errors_phy": _BIT_ERRORS,
    "port_rcv_errors": _BIT_ERRORS,
    **dict.fromkeys(FLAP_COUNTERS, Limit(1)),
    "link_error_recovery": Limit(3, 3),
    "local_link_integrity_errors": Limit(1),
    "excessive_buffer_overrun_errors": Limit(1),
    "tx_pause_storm_error_events": Limit(1),
    "port_xmit_discards": _DISCARDS,
    "rx_discards_phy": _DISCARDS,
    "rx_drops": _DISCARDS,
}
