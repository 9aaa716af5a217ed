"""Public data sets, from their archives and from tensorflow-datasets."""

import gzip
import http.server
import io
import shutil
import struct
import tarfile
import threading
import time

import numpy as np
import pytest

from ecoc_keras import EcocError, load_dataset
from ecoc_keras.data.dataset import sample_indices
from ecoc_keras.data.named.archives import IDX_FILES
from ecoc_keras.data.named.tfds import is_reachable
from support import bar_images


def test_the_sample_is_balanced_and_says_what_it_is():
    data = load_dataset("mnist-sample")
    assert data.name == "mnist-sample"
    assert set(np.bincount(data.train.labels)) == {600}
    assert set(np.bincount(data.test.labels)) == {200}


@pytest.mark.slow
def test_all_of_mnist_from_its_archives(mnist_dir):
    data, sample = load_dataset("mnist", data_dir=mnist_dir), load_dataset("mnist-sample")
    assert len(data.train) == 60_000
    assert data.train.images.dtype == np.uint8
    assert np.bincount(data.test.labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert data.train.images.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert np.isin(sample.train.digests, data.train.digests).all()
    assert np.isin(sample.test.digests, data.test.digests).all()
    with pytest.raises(EcocError, match="not fashion_mnist's"):
        load_dataset("fashion-mnist", data_dir=mnist_dir)


def test_other_archives_under_mnists_names_are_refused(tmp_path):
    images, labels = bar_images(9)
    for name in IDX_FILES:
        array = images[..., 0] if "images" in name else labels.astype(np.uint8)
        header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
        (tmp_path / name).write_bytes(gzip.compress(header + array.tobytes()))
    with pytest.raises(EcocError, match="not mnist's"):
        load_dataset("mnist", data_dir=tmp_path)
    shutil.copytree(tmp_path, tmp_path / "store/mnist")
    with pytest.raises(EcocError, match=r"Put its own in \S*store.mnist\.$"):
        load_dataset("mnist", data_dir=tmp_path / "store")
    (tmp_path / IDX_FILES[0]).write_bytes((tmp_path / IDX_FILES[0]).read_bytes()[:50])
    with pytest.raises(EcocError, match="is damaged"):
        load_dataset("mnist", data_dir=tmp_path)
    (tmp_path / IDX_FILES[0]).unlink()
    with pytest.raises(EcocError, match=f"lacks {IDX_FILES[0]}"):
        load_dataset("mnist", data_dir=tmp_path)


def test_cifar_from_its_binary_archive(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
    records = b"".join(
        bytes([label]) + b"".join(image[..., plane].tobytes() for plane in range(3))
        for label, image in enumerate(images)
    )
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in ("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin", "readme.html"):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(records)
            archive.addfile(member, io.BytesIO(records))
    data = load_dataset("cifar10", data_dir=tmp_path)
    assert len(data.train) == 20
    assert data.profile == "cifar10"
    assert data.class_names[3] == "cat"
    assert (data.test.images == images[data.test.labels]).all()


@pytest.mark.parametrize("name", ["mnist", "cifar10", "kmnist"])
@pytest.mark.slow
def test_offline_without_data_says_what_to_do(name, tmp_path):
    with pytest.raises(EcocError, match=r"can't be downloaded.*--data-dir"):
        load_dataset(name, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("name", "message"), [("mnsit", "neither a path"), ("iris", "not an image"), ("./x", "doesn't exist")]
)
@pytest.mark.slow
def test_a_name_that_is_no_image_data_set_is_refused(name, message, tmp_path):
    with pytest.raises(EcocError, match=message):
        load_dataset(name, data_dir=tmp_path)


@pytest.mark.slow
def test_a_tensorflow_datasets_set_is_prepared_once_and_equals_the_same_arrays(tmp_path):
    import tensorflow_datasets as tfds

    images, labels = bar_images(15)
    generated = []

    class EcocBars(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(None, None, 1)),
                "label": tfds.features.ClassLabel(names="abc"),
            }
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            generated.append(True)
            yield from enumerate({"image": x, "label": y} for x, y in zip(images, labels, strict=True))

    np.savez("same.npz", images=images, labels=labels)
    for _ in range(2):
        data = load_dataset("ecoc_bars", data_dir=tmp_path)
        assert data.fingerprint == load_dataset("same.npz").fingerprint
        assert data.class_names == ["a", "b", "c"]
    assert len(generated) == 1


@pytest.mark.slow
def test_unused_classes_are_dropped_and_valid_is_a_test_split(tmp_path):
    import tensorflow_datasets as tfds

    images, labels = bar_images(15)

    class EcocLetters(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(shape=(8, 8, 1)), "label": tfds.features.ClassLabel(num_classes=7)}
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(15), "valid": self._generate_examples(4)}

        def _generate_examples(self, count):
            yield from ((index, {"image": images[index], "label": labels[index] + 1}) for index in range(count))

    data = load_dataset("ecoc_letters", data_dir=tmp_path)
    # A named set keeps its official split, though this one repeats training images.
    assert data.class_names == ["1", "2", "3"]
    assert len(data.train) == 15
    assert sorted(data.test.labels) == [0, 0, 1, 2]


@pytest.mark.slow
def test_a_server_that_takes_five_seconds_can_be_reached():
    class Slow(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(5.2)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.handle_request).start()
        assert is_reachable(f"http://127.0.0.1:{server.server_port}/data")
    assert not is_reachable(f"http://127.0.0.1:{server.server_port}/data")


def test_subsets_are_seeded_draws():
    assert sample_indices(1000, 10, 0).tolist() == sample_indices(1000, 50, 0)[:10].tolist()
    assert sample_indices(1000, 10, 0).tolist() != sample_indices(1000, 10, 1).tolist()
    assert sample_indices(1000, 10, 0).max() > 100
