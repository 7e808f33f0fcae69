"""How soon a part that keeps changing is reported again. Each report costs the API two writes."""

FREE_REPORTS = 4
FIRST_WAIT = 30.0
LONGEST_WAIT = 1800.0
FORGOTTEN_AFTER = 2 * LONGEST_WAIT


class Pacing:
    """Each part has its own wait, so that a flapping link never delays the news of a GPU."""

    def __init__(self) -> None:
        self._reports: dict[str, tuple[int, float]] = {}

    def allows(self, part: str, now: float) -> bool:
        count, last = self._reports.get(part, (0, now))
        return count < FREE_REPORTS or now - last >= min(
            FIRST_WAIT * 2 ** (count - FREE_REPORTS), LONGEST_WAIT
        )

    def reported(self, part: str, now: float) -> None:
        self._reports = {key: seen for key, seen in self._reports.items() if now - seen[1] < FORGOTTEN_AFTER}
        count, _ = self._reports.get(part, (0, now))
        self._reports[part] = min(count + 1, 32), now
