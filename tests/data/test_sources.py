import collections
import functools
import hashlib
import http.server
import json
import socket
import threading
import types

import pytest
import tensorflow_datasets as tfds

from boid_jax.data import download
from boid_jax.data.sources import find_source, full_arxiv
from boid_jax.errors import UserError
from boid_jax.text.paragraph import ReadOptions
from tests.support import write_jsonl
from tests.train.bucket import bucket  # noqa: F401

S = ["The tide went out.", "Crabs appeared."]


def splits(path, name="custom"):
    found = collections.defaultdict(list)
    for split, example in find_source(name, str(path), ReadOptions()).examples():
        found[split].append(example)
    return found


def write(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(exist_ok=True, parents=True)
        (root / name).write_text(text)


def sind(story):
    captions = [
        {"story_id": story, "worker_arranged_photo_order": i, "original_text": S[i], "text": "x"}
        for i in (1, 0)
    ]
    return json.dumps({"info": {}, "annotations": [[caption] for caption in captions]})


LAYOUTS = {
    "nips": (
        {f"{s}.lower": " <eos> ".join(S) for s in ("train", "val", "test")}
        | {"checksums.tsv": "x\ty"},
        "test-1",
    ),
    "arxiv": (
        {
            f"{s}.txt": "\n".join(["1601.00001", "cs.CL", *S, ""])
            for s in ("train", "valid", "test")
        },
        "1601.00001",
    ),
    "aan": (
        {f"split/{s}": "P01-1.txt\n" for s in ("train", "valid", "test")}
        | {"txt_tokenized/P01-1.txt": "\n".join(S)},
        "P01-1.txt",
    ),
    "acl": (
        {f"split/{s}_papers": "17\n" for s in ("2013le", "2014", "2015")}
        | {"txt_tokenized/a17.txt": "\n".join(S)},
        "17",
    ),
    "sind": ({f"sis/{s}.story-in-sequence.json": sind("7") for s in ("train", "val", "test")}, "7"),
    "roc": (
        {
            f"{s}.csv": f"storyid,storytitle,sentence1,sentence2\nk,Sea,{S[0]},{S[1]}"
            for s in ("train", "dev", "test")
        },
        "k",
    ),
    "custom": ({f"{s}/one.txt": " ".join(S) for s in ("train", "validation", "test")}, "test-1"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_official_layouts(name, tmp_path):
    contents, key = LAYOUTS[name]
    write(tmp_path, contents)
    source = find_source(name, str(tmp_path), ReadOptions())
    found = [[e.sentences for e in source.read(s)] for s in ("train", "validation", "test")]
    assert found == [[S]] * 3
    assert next(source.read("test")).id == key


def test_a_prepared_tfds_data_set(tmp_path):
    class Papers(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.FeaturesDict({"abstract": tfds.features.Text()})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples() for split in ("train", "validation", "test")}

        def _generate_examples(self):
            yield 0, {"abstract": "it is split . already .\nit stays so ."}

    builder = Papers(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    assert splits(builder.data_dir)["test"][0].sentences == [
        "it is split . already .",
        "it stays so .",
    ]


def test_one_file_is_split_by_a_stable_hash(tmp_path):
    rows = [{"id": str(i), "sentences": S} for i in range(200)]
    found = splits(write_jsonl(tmp_path / "all.jsonl", rows[::-1]))
    for split, remainder in (("test", 0), ("validation", 1)):
        assert {e.id for e in found[split]} == {
            r["id"]
            for r in rows
            if int(hashlib.sha256(r["id"].encode()).hexdigest(), 16) % 20 == remainder
        }
    assert sum(map(len, found.values())) == 200


def test_full_arxiv_keeps_the_samples_held_out_papers_and_reads_each_paper_once(tmp_path):
    def day(name, numbers):
        rows = [
            [str(n), {"description": [f"It is paper {n}. This is {name[:4]}."]}] for n in numbers
        ]
        return write_jsonl(tmp_path / f"{name}.json", rows)

    sample = splits(day("2016-03-01", range(100)))
    for name, numbers in (("2009-05-05.01", range(300)), ("2016-12-31", range(50, 200))):
        day(name, numbers)
    day("2017-01-01", range(400))
    found = list(full_arxiv(str(tmp_path), ReadOptions(), 1).examples())
    for name in ("validation", "test"):
        assert [example for split, example in found if split == name] == sample[name]
    years = {int(example.id): example.sentences[1][-5:-1] for _, example in found}
    assert len(found) == 300
    assert years == {n: "2016" if n < 200 else "2009" for n in range(300)}
    with pytest.raises(UserError, match="needs a folder of the mirror's daily files"):
        full_arxiv(str(tmp_path / "2016-03-01.json"), ReadOptions(), 1)


def test_without_a_training_file_validation_is_split_and_test_stays_whole(tmp_path):
    for name in ("dev", "test"):
        write_jsonl(
            tmp_path / f"{name}.jsonl", [{"id": f"{name}{i}", "sentences": S} for i in range(100)]
        )
    found = splits(tmp_path)
    assert [e.id for e in found["test"]] == [f"test{i}" for i in range(100)]
    assert 0 < len(found["validation"]) == 100 - len(found["train"]) < 20


def test_the_story_cloze_files_are_not_splits_of_rocstories(tmp_path):
    header = "storyid,storytitle,sentence1,sentence2\n"
    cloze = "InputStoryid,InputSentence1,InputSentence2\ncloze,It rained.,We left.\n"
    write(
        tmp_path,
        {
            "ROCStories__spring2016 - ROCStories_spring2016.csv": header
            + "".join(f"{i},Sea,{S[0]},{S[1]}\n" for i in range(100)),
            "cloze_test_val__spring2016 - cloze_test_ALL_val.csv": cloze,
            "cloze_test_test__spring2016 - cloze_test_ALL_test.csv": cloze,
        },
    )
    found = splits(tmp_path, "roc")
    assert set(found) == {"train", "validation", "test"}
    assert [e.sentences for examples in found.values() for e in examples] == [S] * 100


def test_a_buckets_folder_placeholders_are_not_data(bucket, tmp_path):  # noqa: F811
    """gcsfs lists a placeholder under its folder's own name."""
    bucket.placeholders = True
    names = ["train/a.txt", "validation/a.txt", "test/test"]
    write(tmp_path / "store/data", dict.fromkeys(names, " ".join(S)))
    assert [[e.sentences for e in each] for each in splits("gs://store/data").values()] == [[S]] * 3


def test_the_first_splitter_reads_and_digests_as_it_did(tmp_path):
    texts = ["A fox ran past me. I froze.", "Am 2. Tag ging er. Gut."]
    path = write_jsonl(tmp_path / "all.jsonl", [{"text": text} for text in texts])
    first = find_source("custom", str(path), ReadOptions(), 1)
    second = find_source("custom", str(path), ReadOptions(), 2)
    german = find_source("custom", str(path), ReadOptions(language="de"), 2)
    counts = [[len(e.sentences) for _, e in each.examples()] for each in (first, second, german)]
    assert counts[:2] == [[1, 3], [2, 3]]
    assert counts[2][1] == 2
    assert first.digest == "8472a5f46bdf40bf"  # as version 0.1.0 gave it
    assert len({first.digest, second.digest, german.digest}) == 3


def test_an_edited_file_is_prepared_anew(tmp_path):
    for sentences in (S, S[::-1]):
        path = write_jsonl(tmp_path / "all.jsonl", [{"id": "a", "sentences": sentences}])
        assert (
            next(find_source("custom", str(path), ReadOptions()).read("train")).sentences
            == sentences
        )


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """Point the list for nips at a port on loopback."""
    monkeypatch.setenv("BOID_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "LISTS", tmp_path)
    monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda _: None))
    contents = {name: text for name, text in LAYOUTS["nips"][0].items() if name.endswith("lower")}
    write(tmp_path / "site", contents)

    def pin(port):
        lines = (
            f"http://127.0.0.1:{port}/{n}\t{len(t)}\t{hashlib.sha256(t.encode()).hexdigest()}\t{n}\n"
            for n, t in contents.items()
        )
        (tmp_path / "nips.tsv").write_text("".join(lines))

    return pin


def test_download_checks_sums_and_fetches_only_what_is_missing(pinned, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pinned(server.server_port)
        good = (tmp_path / "site/test.lower").read_text()
        write(tmp_path / "site", {"test.lower": "changed"})
        with pytest.raises(UserError, match="test.lower does not match its pinned checksum"):
            splits("", "nips")
        write(tmp_path / "site", {"test.lower": good, "train.lower": "not fetched again"})
        assert [found[0].sentences for found in splits("", "nips").values()] == [S] * 3
        server.shutdown()


def test_without_a_network_the_message_names_the_ways_out(pinned):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        pinned(closed.getsockname()[1])
        with pytest.raises(UserError, match=r"cannot download.*data\.path.*demo"):
            splits("", "nips")


def test_a_download_is_tried_again(pinned, tmp_path):
    failures = [503, 503]

    class Flaky(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(failures.pop()) if failures else super().do_GET()

    handler = functools.partial(Flaky, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pinned(server.server_port)
        assert [found[0].sentences for found in splits("", "nips").values()] == [S] * 3
        server.shutdown()
    assert not failures
