import io
import os
import tarfile
from datetime import datetime, timezone
from pathlib import PurePosixPath

import pytest
from harness import tar_of
from stockade import ConflictError, InvalidRequestError, NotFoundError, StockadeError


def test_files_are_written_edited_searched_moved_and_removed(sandbox):
    files = sandbox.files
    files.write(PurePosixPath("a/é"), "one\ntwo\ntwo\n", mode=0o600)
    entry = files.stat("a/é")
    assert (entry.type, entry.size, int(entry.mode, 8)) == ("file", 12, 0o600)
    assert abs(datetime.now(timezone.utc) - entry.modified_at).total_seconds() < 60
    with pytest.raises(ConflictError):
        files.edit("a/é", "two", "2")
    assert files.edit("a/é", "two", "2", all=True) == 2
    assert files.read_text("a/é", line=2, lines=1) == "2\n"
    assert files.read("a/é", offset=1, length=2) == b"ne"
    assert [it.line for it in files.search("a", "ONE", ignore_case=True).items] == [1]
    files.mkdir("b/c")
    files.move("a/é", "b/c/d")
    assert b"".join(files.read_stream("b/c/d")) == b"one\n2\n2\n"
    files.remove("b", recursive=True)
    with pytest.raises(NotFoundError):
        files.stat("b")


def test_any_name_comes_and_goes_and_a_listing_has_every_page(sandbox):
    names = [f"{n:04} %41+&=\udcff" for n in range(1002)]
    sandbox.files.unpack("many", tar_of({name: b"\xff" for name in names}))
    entries = sandbox.files.list("many")
    assert [os.path.basename(it.path) for it in entries] == names
    assert sandbox.files.read(entries[-1].path) == b"\xff"
    with pytest.raises(StockadeError, match="not UTF-8"):
        sandbox.files.read_text(entries[-1].path)


def test_a_write_whose_source_fails_leaves_the_old_file(sandbox):
    def source():
        yield b"new"
        raise OSError("the source broke")

    sandbox.files.write("a", "old")
    with pytest.raises(OSError, match="the source broke"):
        sandbox.files.write("a", source())
    assert sandbox.files.read_text("a") == "old"


def test_a_refusal_in_the_middle_of_an_upload_is_told(sandbox):
    with pytest.raises(InvalidRequestError, match="not a regular file"):
        sandbox.files.write("/tmp", io.BytesIO(bytes(8 << 20)))
    assert sandbox.run("echo next").stdout == "next\n"


def test_a_watch_reports_a_rename(sandbox):
    sandbox.files.write("a/old", "")
    changes = sandbox.files.watch("a")
    assert next(changes).type == "ready"
    sandbox.files.move("a/old", "a/new")
    change = next(changes)
    assert (change.type, change.from_[-3:], change.path[-3:]) == ("rename", "old", "new")


def test_folders_are_copied_whatever_their_names(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a:b").mkdir()
    (tmp_path / "a:b/file").write_text("content")
    sandbox.files.upload("a:b", "copy")
    with tarfile.open(fileobj=io.BytesIO(b"".join(sandbox.files.pack("copy")))) as tar:
        assert [os.path.normpath(name) for name in tar.getnames()] == [".", "file"]
    sandbox.files.download("copy", "-")
    assert (tmp_path / "-/file").read_text() == "content"
    with pytest.raises(StockadeError, match="missing") as raised:
        sandbox.files.download("missing", "here")
    assert raised.value.code == "cli_failed"
    assert "hint" not in raised.value.message
