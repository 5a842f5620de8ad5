import functools
import gzip
import hashlib
import io
import os
import pickle
import tarfile
import threading
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import polars as pl
import pytest
from PIL import Image

from foretune.errors import UsageError
from foretune.tasks import cifar_files, corpora, load_task
from foretune.tasks.cifar_files import read_cifar
from foretune.tasks.corpora import find_corpus
from foretune.tasks.sources import data_files
from foretune.tasks.tokens import END, encode


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORETUNE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def publish(folder, monkeypatch):
    """Serves a stand-in for a public archive from a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stand_in(archive, members):
        with tarfile.open(folder / archive.name, "w:gz") as tar:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                if content is None:
                    member.type, member.linkname = tarfile.SYMTYPE, str(folder)
                member.size = len(content or b"")
                tar.addfile(member, io.BytesIO(content or b""))
        packed = (folder / archive.name).read_bytes()
        url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
        return replace(archive, url=url, size=len(packed), sha256=hashlib.sha256(packed).hexdigest())

    yield stand_in
    server.shutdown()
    server.server_close()


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def splits(name, folder, holdout=None, whole=True):
    found = {"train": [], "val": [], "test": []}
    for split, example in find_corpus(name, folder, whole=whole, holdout=holdout).examples():
        found[split].append(example if len(example) > 1 else example[0])
    return found


def test_cifar_is_fetched_once_and_only_plain_files_come_out(publish, pictures, folder, cache, monkeypatch):
    images, labels, records = pictures(6)
    members = {
        "../../data_batch_1.bin": records,
        "x/test_batch.bin": records,
        "x/data_batch_2.bin": None,
        "x/y": b"z",
    }
    archive = publish(cifar_files.ARCHIVES[0], members)
    monkeypatch.setattr(cifar_files, "ARCHIVES", [archive])
    assert np.array_equal(read_cifar(None, 32)["train_images"], images)
    (folder / archive.name).unlink()
    assert np.array_equal(read_cifar(None, 32)["test_labels"], labels)
    unpacked = sorted(
        path.name for path in cache.parent.rglob("*") if path.is_file() and path.suffix != ".npz"
    )
    assert unpacked == ["data_batch_1.bin", "test_batch.bin"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sha256": "0" * 64}, "wrong checksum"),
        ({"size": 10}, "wrong checksum"),
        (None, r"cannot download.*404"),
    ],
)
def test_a_bad_download_leaves_nothing_behind(publish, cache, change, message):
    archive = publish(cifar_files.ARCHIVES[0], {"test_batch.bin": b"data"})
    with pytest.raises(UsageError, match=message):
        data_files(None, [replace(archive, **change or {"url": archive.url + ".gone"})])
    assert not list(cache.rglob("*"))


def test_lm1b_from_its_source_or_its_archive_never_trains_on_held_out_text(
    publish, sentences, folder, monkeypatch
):
    train, test = sentences(400), sentences(50, 1)
    members = {
        "lm1b/training-monolingual.tokenized.shuffled/news.en-00001-of-00100": text(train[:200]),
        "lm1b/training-monolingual.tokenized.shuffled/news.en-00010-of-00100": text(train[200:]),
        "lm1b/heldout-monolingual.tokenized.shuffled/news.en-00000-of-00100": text(test),
        "lm1b/heldout-monolingual.tokenized.shuffled/news.en.heldout-00000-of-00050": text(test),
    }
    monkeypatch.setitem(corpora.ARCHIVES, "lm1b", [publish(corpora.ARCHIVES["lm1b"][0], members)])
    with tarfile.open(next(folder.iterdir())) as tar:
        for member in tar:
            (path := folder.parent / "unpacked" / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(tar.extractfile(member).read())
    for source in (None, folder, folder.parent / "unpacked"):
        found = splits("lm1b", source)
        assert (sorted(found["train"] + found["val"]), found["test"]) == (sorted(train), test)


def test_wmt_from_its_source_stays_aligned(publish, sentences, monkeypatch):
    stems = [
        "nc/news-commentary-v13.de-en",
        "dev/newstest2013",
        "commoncrawl.de-en",
        "training/europarl-v7.de-en",
    ]
    archives = []
    for seed, (archive, stem) in enumerate(zip(corpora.ARCHIVES["en-de"], stems, strict=True)):
        lines = sentences(50, seed)
        english, german = ["stray\rreturn", "", *lines], ["STRAY RETURN", "ALONE", *map(str.upper, lines)]
        archives.append(publish(archive, {f"{stem}.en": text(english), f"{stem}.de": text(german)}))
    monkeypatch.setitem(corpora.ARCHIVES, "en-de", archives)
    for whole, count in ((False, 51), (True, 153)):
        found = splits("en-de", None, whole=whole)
        assert (len(found["train"] + found["val"]), len(found["test"])) == (count, 51)
        assert all(
            english.upper().split() == german.split() for english, german in found["train"] + found["test"]
        )


def test_a_sentence_is_in_one_split_however_often_it_occurs(folder, sentences):
    lines = sentences(3000)
    (folder / "a.txt").write_bytes(b"\xef\xbb\xbf" + text(lines).replace(b"\n", b"\r\n"))
    (folder / "b.txt.gz").write_bytes(gzip.compress(text(lines)))
    found = {split: set(examples) for split, examples in splits("lm1b", folder, holdout=0.2).items()}
    assert set.union(*found.values()) == set(lines)
    assert sum(map(len, found.values())) == len(lines)
    assert [len(examples) / 3000 for examples in found.values()] == pytest.approx([0.75, 0.2, 0.05], abs=0.02)


def test_text_saved_in_other_ways_reads_the_same(folder):
    (folder / "NOTES.TXT").write_text("fu\u0308r\rsie\r", encoding="utf-8")
    assert sorted(line for lines in splits("lm1b", folder).values() for line in lines) == ["für", "sie"]


def test_penn_treebank_keeps_its_own_splits(folder, sentences):
    assert [len(examples) for examples in splits("ptb", None).values()] == [42068, 3370, 3761]
    parts = {"train": sentences(200), "valid": sentences(9, 1), "test": sentences(9, 2)}
    for name, lines in parts.items():
        (folder / f"ptb.{name}.txt").write_bytes(text(lines))
        (folder / f"ptb.char.{name}.txt").write_text("t h e _ s a m e")
    assert list(splits("ptb", folder).values()) == list(parts.values())
    assert set(splits("ptb", folder, holdout=0.05)["val"]) < set(parts["train"])


def test_common_words_are_one_token_rare_ones_are_spelt_and_a_changed_file_is_read_again(folder):
    for name in ("train", "valid", "test"):
        (folder / f"{name}.txt").write_text("the ox the\n" * 3)
    corpus = find_corpus("ptb", folder, whole=True, holdout=None)
    the, o, x, space, again, end = encode(corpus, 1, 4)["test"][:6].tolist()
    assert (len({the, o, x, space}), again, end) == (4, the, END)
    assert len(encode(corpus, 0, 4)["test"]) == 36
    (folder / "test.txt").write_text("the the the the the")
    assert encode(corpus, 1, 4)["test"].tolist() == [the] * 5 + [END]


@pytest.mark.parametrize("layout", ["binary", "python", "parquet"])
def test_each_layout_of_cifar_gives_the_same_images(folder, pictures, layout):
    for split, name, seed in (("train", "data_batch_1", 0), ("test", "test_batch", 1)):
        images, labels, records = pictures(20, seed)
        if layout == "binary":
            (folder / f"{name}.bin").write_bytes(records)
        elif layout == "python":
            batch = {"data": images.transpose(0, 3, 1, 2).reshape(20, -1), "labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=4))
        else:
            files = [io.BytesIO() for _ in images]
            for image, file in zip(images, files, strict=True):
                Image.fromarray(image).save(file, "PNG")
            table = pl.DataFrame({"img": [{"bytes": file.getvalue()} for file in files], "label": labels})
            table.write_parquet(folder / f"{split}.parquet")
    full, small = read_cifar(folder, 32), read_cifar(folder, 16)
    assert np.array_equal(full["test_images"], images)
    assert np.array_equal(full["test_labels"], labels)
    assert np.abs(small["test_images"] - images.reshape(20, 16, 2, 16, 2, 3).mean((2, 4))).max() <= 0.5
    parts = load_task("cifar10", data=folder).train.__self__.splits()
    assert [len(labels) for _, labels in parts.values()] == [19, 1, 20]
    assert len({image.numpy().tobytes() for images, _ in parts.values() for image in images}) == 40


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("ptb", {}, "needs ptb.train.txt"),
        ("lm1b", {"a.txt": b"one line"}, "too short"),
        ("lm1b", {"a.txt": b"caf\xe9"}, "a.txt as UTF-8"),
        ("lm1b", {"a.txt.gz": gzip.compress(b"cut short")[:-9]}, "cannot read"),
        ("en-de", {"en.txt": b"a\nb\n"}, "needs en.txt and de.txt"),
        ("en-de", {"en.txt": b"a\nb\n", "de.txt": b"a\n"}, "differ in length"),
        ("cifar10", {}, "holds no CIFAR-10"),
        ("cifar10", {"cifar-10-binary.tar.gz": b"no archive"}, "cannot unpack"),
        ("cifar10", {"data_batch_1.bin": b"123", "test_batch.bin": b""}, "cannot read.*data_batch_1"),
        ("cifar10", {"data_batch_1.bin": b"\x0b" * 3073, "test_batch.bin": b""}, "labels from 0 to 9"),
        ("cifar10", {"data_batch_1": pickle.dumps(os.getcwd), "test_batch": b""}, "asks for .*getcwd"),
        ("cifar10", {"train.parquet": b"no table", "test.parquet": b""}, "cannot read.*train.parquet"),
    ],
)
def test_bad_data_is_refused_with_the_reason(folder, name, files, message):
    for file, content in files.items():
        (folder / file).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        load_task(name, data=folder)
