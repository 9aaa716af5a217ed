"""The tables of docs/benchmarks.md and docs/results/hidden-gradients.md, from the records in results/benchmarks."""

from cells import benchmark_records, grid


def recipe_speed() -> str:
    body = []
    for record in benchmark_records("recipes"):
        quick = (
            [
                f"{record['quick_accuracy']:.2%}",
                f"{record['quick_seconds']:.0f} s",
                f"{record['seconds'] / record['quick_seconds']:.2f}",
            ]
            if "quick_seconds" in record
            else []
        )
        seconds = f"{record['seconds']:.0f} s" if quick else f"{record['seconds'] / 60:.0f} min on one core"
        body.append([record["command"], record["epochs"], f"{record['accuracy']:.2%}", seconds, *(quick or [""] * 3)])
    baseline = ["Baseline's accuracy", "Baseline's time", "Time divided by the baseline's"]
    return grid(["Arguments of train", "Epochs", "Accuracy", "Time", *baseline], body)


def autoattack() -> str:
    body = [
        [
            *(record[key] for key in ("run", "examples", "survive_ours", "survive_peer", "only_peer_breaks")),
            *("{forward:,} and {backward:,}".format(**record[key]) for key in ("our_passes", "peer_passes")),
            *(f"{record[key]:.0f} s" for key in ("our_seconds", "peer_seconds")),
            f"{record['peer_seconds'] / record['our_seconds']:.1f}x",
        ]
        for record in benchmark_records("autoattack")
    ]
    survive = ["Survivors of our attack", "Survivors of AutoAttack", "Broken only by AutoAttack"]
    passes = ["Our forward and backward passes", "AutoAttack's"]
    return grid(["Run", "Examples", *survive, *passes, "Our time", "AutoAttack's time", "Speed-up"], body)


def effort() -> str:
    body = [
        [
            record["run"],
            f"{record['examples']:,}",
            record["survive_thorough"],
            record["survive_standard"],
            f"{record['peer_breaks']} of {record['given_to_peer']}",
        ]
        for record in sorted(benchmark_records("effort"), key=lambda record: record["run"])
    ]
    survivors = ["Survivors of the thorough effort", "Survivors of the standard effort"]
    return grid(["Run", "Examples", *survivors, "Standard survivors that AutoAttack breaks"], body)


def proofs() -> str:
    body = []
    for record in benchmark_records("proofs"):
        counts = (*(record[method]["proved"] for method in ("interval", "plain", "auto")), record["survive"])
        shares = (f"{count / record['examples']:.2%}" for count in counts)
        body.append(
            [
                record["model"],
                f"{record['eps']:.3g}",
                f"{record['examples']:,}",
                *shares,
                f"{record['auto']['seconds']:.0f} s",
            ]
        )
    methods = ["Intervals", "Plain linear", "Default"]
    return grid(["Model", "eps", "Examples", *methods, "Not broken by attacks", "Time of the default"], body)


def lirpa() -> str:
    body = [
        [
            record["model"],
            record["examples"],
            title,
            *(record[method][key] for key in ("we_prove", "peer_proves", "only_peer_proves")),
            *(f"{record[method][key]:.0f} s" for key in ("our_seconds", "peer_seconds")),
            f"{record[method]['peer_seconds'] / record[method]['our_seconds']:.1f}x",
        ]
        for record in benchmark_records("lirpa")
        for method, title in (("plain", "Plain linear; CROWN"), ("auto", "Default; alpha-CROWN"))
    ]
    proved = ["We prove", "auto_LiRPA proves", "Only auto_LiRPA proves"]
    times = ["Our time", "auto_LiRPA's time", "Speed-up"]
    return grid(["Model", "Examples", "Our method; auto_LiRPA's", *proved, *times], body)


def plateau_by_epoch() -> str:
    [record] = benchmark_records("plateau")
    body = [
        [
            record["epoch"],
            *(f"{record[key]['accuracy']:.0%} (n={record[key]['examples']:,})" for key in ("pgd", "robust")),
            f"{record['median_logit']:.2f}",
            f"{record['plateau']:.0%}",
        ]
        for record in record["epochs"]
        if "robust" in record and "pgd" in record
    ]
    return grid(["Epoch", "PGD", "Robust", "Median size of a logit", "Logits on the plateau"], body)


def plateau_by_layer() -> str:
    [record] = benchmark_records("plateau")
    body = [
        [name, f"{record['accuracy']:.0%}", f"{record['saturated']:.0%}"] for name, record in record["layers"].items()
    ]
    return grid(["The attack follows the gradient of", "Images that survive", "Units on ELU's flat part"], body)


def cores() -> str:
    body = [
        [
            record["work"],
            record["examples"],
            "one core" if record["work"] == "evaluate" else "the first release",
            *(f"{record[key]:.0f} s" for key in ("before", "after")),
            f"{record['before'] / record['after']:.2f}x",
            "yes" if record["same"] else "no",
        ]
        for record in benchmark_records("cores")
    ]
    return grid(
        ["Work", "Examples", "Baseline", "Baseline's time", "Time on two cores", "Speed-up", "Same outcomes"], body
    )


def loop() -> str:
    body = [
        [
            f"{record['released_images_per_second']:,.0f}",
            f"{record['images_per_second']:,.0f}",
            f"{1000 * record['host_seconds_per_call']:.1f} ms",
        ]
        for record in benchmark_records("loop")
    ]
    return grid(["Images/s, first release", "Images/s", "The host's work for an epoch of 250 steps"], body)


def commands() -> str:
    def shown(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds:.1f} s"

    rows = [row for record in benchmark_records("commands") for row in record["rows"]]
    return grid(
        ["Work", "Time as a command", "Time as a function"],
        [[record["work"], shown(record["command_seconds"]), shown(record["function_seconds"])] for record in rows],
    )


def training_speed() -> str:
    body = [
        [
            record["model"],
            f"{record['images_per_second']:,.0f}",
            f"{record['plain']['images_per_second']:,.0f}",
            f"{record['images_per_second'] / record['plain']['images_per_second']:.2f}x",
        ]
        for record in benchmark_records("training")
    ]
    return grid(["Model", "Our images/s", "Plain Keras's images/s", "Speed-up"], body)


def skipping_speed() -> str:
    rates = {record["run"]: record["images_per_second"] for record in benchmark_records("skipping")}
    body = [
        [run, f"{rate['skipping']:.0f}", f"{rate['whole']:.0f}", f"{rate['skipping'] / rate['whole']:.1f}x"]
        for run, rate in rates.items()
    ]
    return grid(["Weights", "Images/s", "Images/s without skipping", "Speed-up"], body)


def cw_speed() -> str:
    body = [
        [
            record["run"],
            f"{record['seconds_per_example']['batched']:.1f} (n={record['examples']})",
            f"{record['seconds_per_example']['alone']:.1f} (n={record['alone']})",
            f"{record['speedup']:.1f}x",
            "{batched} batched and {alone} alone".format(**record["successes_on_the_same_examples"])
            + f", of {record['alone']}",
        ]
        for record in benchmark_records("cw")
    ]
    return grid(
        ["Run", "Seconds per example, batched", "Seconds per example, alone", "Speed-up", "Examples broken"],
        body,
    )


def memory() -> str:
    sizes = [record[key] for record in benchmark_records("memory") for key in ("mnist", "large")]
    body = [[f"{s['images']:,}", s["pixel_megabytes"], ", ".join(map(str, s["peak_megabytes"]))] for s in sizes]
    return grid(["Images", "Pixels (MB)", "Peak of each process, largest first (MB)"], body)


def code_distances() -> str:
    [record] = benchmark_records("codes")
    body = [
        [
            row["classes"],
            row["bits"],
            *("{} ({})".format(*row[kind]) for kind in ("random", "hadamard", "optimised")),
            row["plotkin_bound"],
            f"{row['seconds']:.1f} s",
        ]
        for row in record["rows"]
    ]
    return grid(["Classes", "Bits", "Random", "Hadamard", "Optimised", "Plotkin's bound", "Time of the search"], body)


TABLES = (
    code_distances,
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
