"""Which files a model's name leads to."""

import huggingface_hub

from ratchet.models.local.model import download


def test_the_snapshot_is_of_the_commit_that_files_are_served_from(monkeypatch, tmp_path):
    served, in_the_index = "a" * 40, "b" * 40

    def one_file(name, file, revision):
        return tmp_path / served / file

    def snapshot(name, revision, **_):
        return tmp_path / (revision or in_the_index)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", one_file)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    assert download("some/model", None).name == served
