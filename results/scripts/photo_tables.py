"""The tables of docs/photos.md and docs/probabilities.md."""

from cells import benchmark_records, grid


def pretrained() -> str:
    [r] = benchmark_records("photos-pretrained")
    row = ["resnet18, transfer", r["classes"], f"{r['accuracy']:.2%}", f"{r['examples']:,}", f"{r['seconds']:.0f} s"]
    return grid(["Network", "Classes", "Accuracy", "Test images", "Time"], [row])


def rare_classes() -> str:
    [r] = benchmark_records("photos-rare")
    body = [
        [row["network"], "yes" if row["balance"] else "no", *(f"{each:.1%}" for each in row["recalls"])]
        for row in r["rows"]
    ]
    return grid(["Network", "Balanced", *(f"Class of {count} images" for count in r["counts"])], body)


def large_folder() -> str:
    [r] = benchmark_records("photos-large")
    sizes = (f"{r['images'] * 224 * 224 * 3 / 1e9:.1f} GB", f"{max(r['peak_megabytes']) / 1e3:.1f} GB")
    row = [f"{r['images']:,}", *sizes, f"{r['seconds'] / 60:.1f} min", f"{r['reading_again_seconds']:.1f} s"]
    return grid(["Files", "Pixels", "Peak memory, mapped pages included", "Whole command", "Reading them again"], [row])


def photo_calibration() -> str:
    [r], body = benchmark_records("photos-calibration"), []
    for row in r["rows"]:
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
    [r] = benchmark_records("photos-abstention")
    body = [
        [row["network"], *(f"{each:.1%}" for each in (*row["declined"], row["by_confidence"]))] for row in r["rows"]
    ]
    own, others = r["examples"]
    titles = [f"Declined of {own:,} test 4s and 9s", f"Of {others:,} other digits", "By confidence alone"]
    return grid(["Network", *titles], body)


TABLES = (pretrained, rare_classes, large_folder, photo_calibration, abstention)
