"""The tables of docs/photos.md, docs/export.md and docs/results/probabilities.md."""

from cells import benchmark_records, grid


def pretrained() -> str:
    records = {"Other traffic signs": "photos-signs", "CIFAR-100": "photos-pretrained"}
    body = [
        [
            f"{data} (n={record['examples']:,})",
            f"{row['network']}, {row['recipe']}",
            f"{row['accuracy']:.1%}",
            f"{row['seconds']:.0f} s",
            f"{row['unrelated_declined']:.0%}" if "unrelated_declined" in row else "",
        ]
        for data, name in records.items()
        for record in benchmark_records(name)
        for row in record["rows"]
    ]
    return grid(["Test images", "Network, recipe", "Accuracy", "Time", "Unrelated pictures declined"], body)


def quantised_exports() -> str:
    [record] = benchmark_records("photos-pretrained")
    body = [
        [
            row["network"],
            "int8" if row["int8"] else "float32",
            f"{row['size'] / 1e6:.1f} MB",
            f"{1000 * row['seconds_per_image']:.1f} ms",
            f"{row['agreement']:.1%}",
            f"{row['test']['accuracy']:.1%} (n={row['test']['examples']:,})",
        ]
        for row in record["exports"]
    ]
    return grid(["Network", "Kernels", "Size", "Time for an image", "Agrees with the run", "Test accuracy"], body)


def rare_classes() -> str:
    [record] = benchmark_records("photos-rare")
    body = [
        [row["network"], "yes" if row["balance"] else "no", *(f"{each:.1%}" for each in row["recalls"])]
        for row in record["rows"]
    ]
    return grid(["Network, recipe", "Balanced", *(f"Class of {count} images" for count in record["counts"])], body)


def large_folder() -> str:
    [record] = benchmark_records("photos-large")
    sizes = (f"{record['images'] * 224 * 224 * 3 / 1e9:.1f} GB", f"{max(record['peak_megabytes']) / 1e3:.1f} GB")
    row = [
        f"{record['images']:,}",
        *sizes,
        f"{record['seconds'] / 60:.1f} min",
        f"{record['reading_again_seconds']:.1f} s",
    ]
    times = ["Time of the whole command", "Time to open the folder again"]
    return grid(["Files", "Decoded size", "Peak memory, including the mapped cache", *times], [row])


def photo_calibration() -> str:
    [record], body = benchmark_records("photos-calibration"), []
    for row in record["rows"]:
        [point] = (point for point in row["coverage"] if point["rate"] == 0.05)
        [declined] = point["declined"].values()
        own = row["benign"] | {"auroc": row["auroc"]}
        for decoder, figures in (("calibrated", own), ("paper", row["paper_decoder"])):
            [separation] = figures["auroc"].values()
            quality = (
                f"{value:.3f}" for value in (figures["calibration_error"], figures["log_loss"], separation["auroc"])
            )
            abstaining = [f"{point['accuracy']:.2%}", f"{declined:.1%}"] if figures is own else ["", ""]
            body.append([row["model"], decoder, f"{own['accuracy']:.2%}", *quality, *abstaining])
    abstaining = ["Accuracy at --abstain 0.05", "CIFAR-100 declined"]
    return grid(["Model", "Decoder", "Accuracy", "Calibration error", "Log loss", "AUROC", *abstaining], body)


def abstention() -> str:
    [record] = benchmark_records("photos-abstention")
    body = [
        [row["network"], *(f"{each:.1%}" for each in (*row["declined"], row["by_confidence"]))]
        for row in record["rows"]
    ]
    own, others = record["examples"]
    titles = [f"Declined of {own:,} test 4s and 9s", f"Declined of {others:,} other digits"]
    return grid(["Network, recipe", *titles, "Other digits, by confidence alone"], body)


TABLES = (pretrained, quantised_exports, rare_classes, large_folder, photo_calibration, abstention)
