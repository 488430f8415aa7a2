"""The benchmark's tables and its chart."""

from .workloads import VARIANTS, WORKLOADS

_COLUMNS = {"rounds": "d", "cpu s": ".2f"} | dict.fromkeys(
    ["MB", "first ms", "start ms", "cold ms", "caller us"], ".0f"
)


def peers(name: str, figures: dict) -> list[str]:
    return [label for label in figures if figures[label] and label.startswith(WORKLOADS[name].peers)]


def best_peer(name: str, figures: dict) -> str | None:
    return max(peers(name, figures), key=lambda each: figures[each]["rows/s"], default=None)


def ratio(figures: dict, peer: str) -> float:
    return figures["streamlib"]["rows/s"] / figures[peer]["rows/s"]


def show_workload(name: str, figures: dict) -> None:
    print(f"\n{name:26}{'rows/s':>11}{'spread':>8}{'ratio':>8}" + "".join(f"{key:>11}" for key in _COLUMNS))
    for loader, each in figures.items():
        if not each:
            print(f"  {loader:24}not installed")
            continue
        rest = "".join(f"{each[key]:11{form}}" if key in each else " " * 11 for key, form in _COLUMNS.items())
        spread = "" if each["spread"] is None else f"{each['spread']:.0%}"
        print(f"  {loader:24}{each['rows/s']:11,.0f}{spread:>8}{ratio(figures, loader):8.2f}{rest}")
    ours = figures["streamlib"]
    if ours["workers us"] > 0:
        serial = {part: ours[f"{part} us"] for part in ("caller", "producer") if ours[f"{part} us"]}
        limits = ", ".join(f"{ours['workers us'] / cost:.0f} times the {part}'s" for part, cost in serial.items())
        print(f"  A batch takes the workers {ours['workers us']:,.0f} us of CPU: {limits}")
    if "tenfold" in ours:
        print(f"  On ten times the input: {ours['tenfold']['rows/s']:,.0f} rows/s in {ours['tenfold']['MB']:.0f} MB")
    if (peer := best_peer(name, figures)) and (target := WORKLOADS[name].target):
        verdict = "met" if ratio(figures, peer) >= target else "NOT MET"
        print(f"  {ratio(figures, peer):.2f} times {peer}; the target of {target} is {verdict}")


def show_ring(figures: dict) -> None:
    print("\n   row bytes  ring GB/s  queue GB/s  copy GB/s  ring trip us  queue trip us")
    for size, each in figures.items():
        ring, queue, copy = each.values()
        print(
            f"{int(size):12,}{ring['GB/s']:11.2f}{queue['GB/s']:12.2f}{copy['GB/s']:11.2f}"
            f"{ring['round trip us']:14,.0f}{queue['round trip us']:15,.0f}"
        )


def draw(workloads: dict, path: str) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    shown = {name: peer for name in workloads if name not in VARIANTS and (peer := best_peer(name, workloads[name]))}
    ratios = [ratio(workloads[name], peer) for name, peer in shown.items()]
    figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.24 * len(shown)), layout="constrained")
    bars = axes.barh(
        [f"{name}, over {peer.partition(',')[0]}" for name, peer in shown.items()], ratios, color="#2a6fb0"
    )
    axes.bar_label(bars, [f"{each:.2f}×" for each in ratios], padding=6)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], map(str, ticks))
    axes.set_xlim(0.4, 2 * max(ratios))
    axes.margins(y=0.01)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("streamlib's rows/s over the best peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
