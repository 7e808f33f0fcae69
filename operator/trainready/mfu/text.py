"""An MFU result, for a terminal."""

from trainready.mfu.bands import PUBLISHED
from trainready.mfu.calculation import Result


def as_text(result: Result) -> str:
    band = result.band
    lines = [f"MFU {result.mfu:.1%}" + (f", HFU {result.hfu:.1%}" if result.hfu != result.mfu else ""), ""]
    lines += [f"  {line}" for line in result.arithmetic]
    position = band.position(result.mfu)
    lines += ["", f"That is {position} the typical {band.low:.0%} to {band.high:.0%} for {band.description}."]
    if position == "below":
        lines.append(
            "A low MFU is usually a matter of tuning: give a profiler trace to `trainready diagnose`."
        )
    runs = [(run.mfu, f"  {run.mfu:6.1%}  {run.name}, on {run.hardware}") for run in PUBLISHED]
    lines += ["", "Among published runs:"]
    lines += [text for _, text in sorted([*runs, (result.mfu, f"> {result.mfu:6.1%}  this job")])]
    if result.notes:
        lines += ["", *(f"Note: {note}" for note in result.notes)]
    for found in result.findings:
        lines += ["", f"{found.severity} {found.reason}: {found.message}", f"Fix: {found.fix}"]
        lines.append(f"Action: {found.action}")
    if "baseline" in result.figures and not result.findings:
        change, baseline = result.figures["change"], result.figures["baseline"]
        lines += ["", f"{change:+.1%} from the baseline of {baseline:.1%}."]
    return "\n".join(lines)
