"""Tables and a chart from the suite's measurements."""

import statistics
from dataclasses import dataclass
from pathlib import Path

PEERS = {"ort": "ONNX Runtime WebGPU", "torch": "torch.compile"}
DRIVERS = {
    "treadle-webgpu": "ort",
    "treadle-vulkan": "ort",
    "treadle-cuda": "torch",
}  # With the peer of each.


@dataclass
class Result:
    workload: str
    export: str
    runner: str
    milliseconds: float | None = None
    resident_milliseconds: float | None = None
    cold_seconds: float | None = None
    warm_seconds: float | None = None
    mebibytes: int | None = None
    error: float | None = None
    failure: str = ""


def figure(
    results: list[Result], workload: str, contestant: str, field: str = "milliseconds"
) -> float | None:
    """A peer at its best setting and export; Treadle on the export that is worse for it."""
    values = [
        getattr(r, field)
        for r in results
        if r.workload == workload and r.runner.startswith(contestant) and not r.failure
    ]
    return (min if contestant in PEERS else max)(
        (value for value in values if value is not None), default=None
    )


def label(contestant: str) -> str:
    return PEERS.get(contestant, contestant.replace("treadle-", "Treadle on "))


def contestants(results: list[Result], field: str) -> list[str]:
    return [c for c in (*PEERS, *DRIVERS) if any(figure(results, r.workload, c, field) for r in results)]


def table(results: list[Result], field: str, title: str, digits: int) -> str:
    """Beside each of Treadle's times stands how many times faster than its peer that is."""
    columns = contestants(results, field)
    rows = [[title, *map(label, columns)], ["---"] * (1 + len(columns))]
    ratios: dict[str, list[float]] = {}
    for workload in dict.fromkeys(r.workload for r in results):
        rows.append([workload])
        for contestant in columns:
            own = figure(results, workload, contestant, field)
            peer = (
                contestant in DRIVERS
                and field.endswith("milliseconds")
                and figure(results, workload, DRIVERS[contestant], field)
            )
            rows[-1].append(f"{own:.{digits}f}" if own else "")
            if own and peer:
                ratios.setdefault(contestant, []).append(peer / own)
                rows[-1][-1] += f" ({peer / own:.2f}x)"
    if ratios:
        rows.append(
            [
                "geometric mean",
                *(f"{statistics.geometric_mean(ratios[c]):.2f}x" if c in ratios else "" for c in columns),
            ]
        )
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def tables(results: list[Result]) -> str:
    kinds = [
        ("milliseconds", "host to host, ms", 2),
        ("resident_milliseconds", "on the device, ms", 2),
        ("cold_seconds", "first result, empty caches, s", 2),
        ("warm_seconds", "first result, warm caches, s", 2),
        ("mebibytes", "device memory, MiB", 0),
    ]
    return "\n\n".join(table(results, *kind) for kind in kinds if contestants(results, kind[0]))


def save_chart(results: list[Result], device: str, path: Path) -> None:
    import matplotlib.pyplot as plt

    workloads, columns = (
        list(dict.fromkeys(r.workload for r in results)),
        contestants(results, "milliseconds"),
    )
    plt.rcParams["svg.fonttype"] = "none"
    chart, panels = plt.subplots(
        len(workloads), figsize=(7, 1.4 * len(workloads) + 0.4), layout="constrained", squeeze=False
    )
    chart.suptitle(f"Milliseconds from host input to host output, {device}")
    for workload, (panel,) in zip(workloads, panels, strict=True):
        times = [figure(results, workload, contestant) or 0 for contestant in columns]
        bars = panel.barh(
            list(map(label, columns)), times, color=["#999999" if c in PEERS else "#1f6fb2" for c in columns]
        )
        panel.bar_label(bars, fmt="%.2f", padding=3)
        panel.set_title(workload, loc="left", fontsize="medium", fontweight="bold")
        panel.set_xticks([])
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})
