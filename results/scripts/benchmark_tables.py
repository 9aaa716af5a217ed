"""The tables of docs/benchmarks.md."""

from cells import benchmark_records, grid


def recipe_speed() -> str:
    body = []
    for r in benchmark_records("recipes"):
        quick = (
            [f"{r['quick_accuracy']:.2%}", f"{r['quick_seconds']:.0f} s", f"{r['seconds'] / r['quick_seconds']:.2f}"]
            if "quick_seconds" in r
            else []
        )
        seconds = f"{r['seconds']:.0f} s" if quick else f"{r['seconds'] / 60:.0f} min on one core"
        body.append([r["command"], r["epochs"], f"{r['accuracy']:.2%}", seconds, *(quick or [""] * 3)])
    return grid(["train", "Epochs", "Accuracy", "Time", "quick's accuracy", "quick's time", "Share of that time"], body)


def autoattack() -> str:
    body = [
        [
            *(r[key] for key in ("run", "examples", "survive_ours", "survive_peer", "only_peer_breaks")),
            *(f"{r[key]:.0f} s" for key in ("our_seconds", "peer_seconds")),
            f"{r['peer_seconds'] / r['our_seconds']:.1f}x",
        ]
        for r in benchmark_records("autoattack")
    ]
    survive = ["Survive ours", "Survive AutoAttack", "Only AutoAttack breaks"]
    return grid(["Run", "Examples", *survive, "Our time", "AutoAttack's time", "Speed-up"], body)


def effort() -> str:
    body = [
        [
            r["run"],
            f"{r['examples']:,}",
            r["survive_thorough"],
            r["survive_standard"],
            f"{r['peer_breaks']} of {r['given_to_peer']}",
        ]
        for r in benchmark_records("effort")
    ]
    return grid(["Run", "Examples", "Survive thorough", "Survive standard", "Of those, AutoAttack breaks"], body)


def proofs() -> str:
    body = []
    for r in benchmark_records("proofs"):
        counts = (*(r[method]["proved"] for method in ("interval", "plain", "auto")), r["survive"])
        shares = (f"{count / r['examples']:.2%}" for count in counts)
        body.append([r["model"], f"{r['eps']:.3g}", f"{r['examples']:,}", *shares, f"{r['auto']['seconds']:.0f} s"])
    return grid(
        ["Model", "eps", "Examples", "Intervals", "Plain linear", "Default", "Attacked", "The default's time"], body
    )


def lirpa() -> str:
    body = [
        [
            r["model"],
            r["examples"],
            title,
            *(r[method][key] for key in ("we_prove", "peer_proves", "only_peer_proves")),
            *(f"{r[method][key]:.0f} s" for key in ("our_seconds", "peer_seconds")),
            f"{r[method]['peer_seconds'] / r[method]['our_seconds']:.1f}x",
        ]
        for r in benchmark_records("lirpa")
        for method, title in (("plain", "Plain linear; CROWN"), ("auto", "Default; alpha-CROWN"))
    ]
    proved = ["We prove", "It proves", "Only it proves"]
    return grid(["Model", "Examples", "Ours; its", *proved, "Our time", "Its time", "Speed-up"], body)


def plateau_by_epoch() -> str:
    [record] = benchmark_records("plateau")
    body = [
        [
            r["epoch"],
            *(f"{r[key]['accuracy']:.0%} (n={r[key]['examples']:,})" for key in ("pgd", "robust")),
            f"{r['median_logit']:.2f}",
            f"{r['plateau']:.0%}",
        ]
        for r in record["epochs"]
        if "robust" in r and "pgd" in r
    ]
    return grid(["Epoch", "PGD", "Worst case", "Median size of a logit", "Logits on the plateau"], body)


def plateau_by_layer() -> str:
    [record] = benchmark_records("plateau")
    body = [[name, f"{r['accuracy']:.0%}", f"{r['saturated']:.0%}"] for name, r in record["layers"].items()]
    return grid(["The attack follows the gradient of", "Survive", "Units at ELU's floor"], body)


def cores() -> str:
    body = [
        [
            r["work"],
            r["examples"],
            "one core" if r["work"] == "evaluate" else "the first release",
            *(f"{r[key]:.0f} s" for key in ("before", "after")),
            f"{r['before'] / r['after']:.2f}x",
            "yes" if r["same"] else "no",
        ]
        for r in benchmark_records("cores")
    ]
    return grid(["Work", "Examples", "Against", "That time", "Time on two cores", "Speed-up", "Same outcomes"], body)


def loop() -> str:
    body = [
        [
            f"{r['released_images_per_second']:,.0f}",
            f"{r['images_per_second']:,.0f}",
            f"{1000 * r['host_seconds_per_call']:.1f} ms",
        ]
        for r in benchmark_records("loop")
    ]
    return grid(["Images/s, first release", "Images/s now", "The host's work for an epoch of 250 steps"], body)


def commands() -> str:
    def shown(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds:.1f} s"

    rows = [row for record in benchmark_records("commands") for row in record["rows"]]
    return grid(
        ["Work", "Command", "Function"],
        [[r["work"], shown(r["command_seconds"]), shown(r["function_seconds"])] for r in rows],
    )


def training_speed() -> str:
    body = [
        [
            r["model"],
            f"{r['images_per_second']:,.0f}",
            f"{r['plain']['images_per_second']:,.0f}",
            f"{r['images_per_second'] / r['plain']['images_per_second']:.2f}x",
        ]
        for r in benchmark_records("training")
    ]
    return grid(["Model", "Images/s", "Plain Keras", "Speed-up"], body)


def skipping_speed() -> str:
    rates = {r["run"]: r["images_per_second"] for r in benchmark_records("skipping")}
    body = [
        [run, f"{rate['skipping']:.0f}", f"{rate['whole']:.0f}", f"{rate['skipping'] / rate['whole']:.1f}x"]
        for run, rate in rates.items()
    ]
    return grid(["Weights", "Images/s", "With whole batches", "Speed-up"], body)


def cw_speed() -> str:
    body = [
        [
            r["run"],
            f"{r['seconds_per_example']['batched']:.1f} (n={r['examples']})",
            f"{r['seconds_per_example']['alone']:.1f} (n={r['alone']})",
            f"{r['speedup']:.1f}x",
            "{batched}, {alone}".format(**r["successes_on_the_same_examples"]) + f" of {r['alone']}",
        ]
        for r in benchmark_records("cw")
    ]
    return grid(["Run", "Seconds an example, batched", "Alone", "Speed-up", "Successes: batched, alone"], body)


def memory() -> str:
    sizes = [r[key] for r in benchmark_records("memory") for key in ("mnist", "large")]
    body = [[f"{s['images']:,}", s["pixel_megabytes"], ", ".join(map(str, s["peak_megabytes"]))] for s in sizes]
    return grid(["Images", "Pixels (MB)", "Peak of each process (MB)"], body)


TABLES = (
    recipe_speed,
    autoattack,
    effort,
    proofs,
    lirpa,
    plateau_by_epoch,
    plateau_by_layer,
    cores,
    loop,
    commands,
    training_speed,
    skipping_speed,
    cw_speed,
    memory,
)
