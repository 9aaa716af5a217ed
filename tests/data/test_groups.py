"""Related images stay on one side of every split, and independent ones are not merged."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ecoc_keras import EcocError, load_dataset
from ecoc_keras.data.splitting import with_validation
from support import add_images, bar_images, noise_images, pixels_of, save_folder


def scene(rng, side=32):
    """A smooth colour picture, which survives resizing and JPEG as a photograph does."""
    return Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((side, side), Image.Resampling.BICUBIC)


def save(picture, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


def save_videos(name, videos=8, frames=5):
    """Two classes of videos, in which the camera drifts. Returns the video of each file."""
    rng, video_of = np.random.default_rng(0), {}
    for label in "ab":
        for video in range(videos):
            whole = scene(rng, 40)
            for frame in range(frames):
                path = f"{label}/{name(label, video, frame)}.png"
                save(whole.crop((frame, 0, frame + 32, 32)), f"d/{path}")
                video_of[path] = label, video
    return video_of


def sides_by(key, data):
    """Return the set of sides that the images are on, for each value that `key` gives to their file names."""
    found = {}
    for name, side in zip(data.examples.file_names.tolist(), data.sides.tolist(), strict=True):
        found.setdefault(key(name), set()).add(side)
    return found


def reencoded(picture):
    picture.save(file := io.BytesIO(), "JPEG", quality=50)
    return Image.open(file)


COPIES = {
    "re-encoded": reencoded,
    "resized": lambda picture: picture.resize((20, 20)),
    "flipped": lambda picture: picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "on its side": lambda picture: picture.rotate(90),
    "tilted": lambda picture: picture.rotate(15, Image.Resampling.BILINEAR),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_near_copy_stays_with_its_original(kind, capsys):
    rng = np.random.default_rng(0)
    for index in range(40):
        save(picture := scene(rng), f"d/{'ab'[index % 2]}/first-{index}.png")
        save(COPIES[kind](picture), f"d/{'ab'[index % 2]}/second-{index}.png")
    data = with_validation(load_dataset("d", image_size=32), 0.2, 0)
    assert {len(sides) for sides in sides_by(lambda name: name.split("-")[1], data).values()} == {1}
    assert "are in 40 groups of related images (near-copies)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        (lambda label, video, frame: f"{video}_{frame}", None),
        (lambda label, video, frame: f"IMG{5 * video + frame}", None),
        (lambda label, video, frame: f"{frame}-of-{label}{video}", r"-of-(\w+)"),
        (lambda label, video, frame: f"{label}{video}/{frame}", "folders"),
    ],
    ids=["named frames", "numbered frames", "pattern", "folders"],
)
def test_a_video_stays_on_one_side(name, groups):
    video_of = save_videos(name)
    data = with_validation(load_dataset("d", groups=groups), 0.2, 0)
    assert {len(sides) for sides in sides_by(video_of.get, data).values()} == {1}
    assert len(set(data.examples.groups.tolist())) == 16
    assert max(map(len, sides_by(video_of.get, load_dataset("d", groups="none")).values())) == 2


def test_a_column_groups_images_across_classes():
    images, labels = noise_images(60)
    rows = ["file,patient,label"]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(Image.fromarray(image[..., 0]), f"d/{index}.png")
        rows.append(f"{index}.png,p{index // 4},{label}")
    Path("labels.csv").write_text("\n".join(rows))
    data = with_validation(load_dataset("d", labels="labels.csv", groups="Patient"), 0.2, 0)
    assert {len(sides) for sides in sides_by(lambda name: int(name[:-4]) // 4, data).values()} == {1}
    with pytest.raises(EcocError, match="'ward' is not a column"):
        load_dataset("d", labels="labels.csv", groups="ward")


def test_independent_images_are_not_merged(capsys):
    digits = load_dataset("mnist-sample").test.take(np.arange(600))
    digits = digits.take(np.argsort(digits.labels))  # Neighbours in each of the two classes show the same digit.
    np.savez("digits.npz", images=digits.images, labels=digits.labels % 2)
    rng = np.random.default_rng(0)
    np.savez("scenes.npz", images=[np.asarray(scene(rng)) for _ in range(300)], labels=np.arange(300) % 3)
    for name, count in (("digits.npz", 600), ("scenes.npz", 300)):
        assert len(set(load_dataset(name).examples.groups.tolist())) == count
    assert "related" not in capsys.readouterr().err


def test_one_odd_image_does_not_make_copies_of_a_class_that_looks_alike():
    images, labels = bar_images(45)
    images[:3] = noise_images(3)[0]
    np.savez("bars.npz", images=images, labels=labels)
    assert len(set(load_dataset("bars.npz").examples.groups.tolist())) == 45


def test_a_users_own_splits_are_kept_without_the_near_copies():
    rng = np.random.default_rng(0)
    pictures = [scene(rng) for _ in range(30)]
    for index, picture in enumerate(pictures):
        save(picture, f"d/{('train', 'val', 'test')[index // 10]}/{'ab'[index % 2]}/{index}.png")
    save(COPIES["flipped"](pictures[0]), "d/test/a/copy.png")
    data = load_dataset("d")
    for split, start in ((data.train, 0), (data.validation, 10), (data.test, 20)):
        assert pixels_of(split) == {picture.tobytes() for picture in pictures[start : start + 10]}


def test_a_class_of_one_video_is_cut_into_stretches_and_marked():
    video_of = save_videos(lambda label, video, frame: f"{video}_{frame}")
    for path in (path for path, (label, _) in video_of.items() if label == "b"):
        Path("d", path).unlink()
    whole = scene(np.random.default_rng(1), 72)
    for frame in range(40):
        save(whole.crop((frame, 0, frame + 32, 32)), f"d/b/{frame}.png")
    data = load_dataset("d")
    assert data.split["one_scene_classes"] == ["b"]
    assert 1 in data.test.labels


@given(seed=st.integers(0, 1000), added=st.integers(1, 40))
@pytest.mark.slow
def test_an_image_keeps_its_side_when_the_data_grows(seed, added):
    images, labels = noise_images(120 + added, seed, classes=2)
    np.savez("before.npz", images=images[:120], labels=labels[:120])
    np.savez("after.npz", images=images[::-1], labels=labels[::-1])
    before, after = load_dataset("before.npz"), load_dataset("after.npz")
    assert pixels_of(before.test) <= pixels_of(after.test)
    assert pixels_of(before.train) <= pixels_of(after.train)
    assert 0.05 < len(before.test) / 120 < 0.4


def test_the_split_is_the_same_at_every_image_size():
    add_images(save_folder(Path("d"), *noise_images(30)), *noise_images(30, 1), "more")
    first, second = (set(load_dataset("d", image_size=size).test.file_names.tolist()) for size in (8, 12))
    assert first == second


@pytest.mark.parametrize("seed", [0, 3])
def test_a_named_data_set_holds_out_a_seeded_share_of_each_class(seed):
    data, rng = load_dataset("mnist-sample"), np.random.default_rng(seed)
    # Published runs were trained with this rule, so it must never change.
    classes = (np.sort(data.train.digests[data.train.labels == label]) for label in range(10))
    expected = np.concatenate([rng.permutation(own)[: round(0.1 * len(own))] for own in classes])
    assert with_validation(data, 0.1, seed).validation.digests.tolist() == sorted(expected.tolist())
