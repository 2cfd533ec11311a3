"""The overwrite rule for output files."""

import logging
from pathlib import Path

import pytest

from results.errors import InputError
from results.output_files import OutputFile, is_predictions_csv, validate_outputs

HEADER = "path,label,confidence,p_cat,p_dog\n"
FIRST_CSV, SECOND_CSV = f"{HEADER}a.jpg,cat,1,1,0\n", f"{HEADER}a.jpg,dog,1,0,1\n"


@pytest.fixture
def log(caplog, monkeypatch):
    """Capture the module's log, also after `install_display` has disabled propagation."""
    logger = logging.getLogger("results.output_files")
    caplog.set_level(logging.INFO, logger.name)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    return caplog


def write_output(path, text, force=False):
    output = OutputFile(path, is_predictions_csv, force=force)
    validate_outputs(output)
    with output.stage() as staged_path:
        staged_path.write_text(text)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_unedited_output_is_replaced_through_symlink_and_keeps_mode(tmp_path, log):
    link, target = tmp_path / "link.csv", tmp_path / "target.csv"
    link.symlink_to(target.name)
    write_output(link, FIRST_CSV)
    target.chmod(0o640)
    write_output(link, SECOND_CSV)
    assert log.messages == []
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == (SECOND_CSV, 0o640)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    "edited_content",
    [
        FIRST_CSV.replace(",cat,", ",dog,").encode(),
        FIRST_CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        FIRST_CSV.replace(",", "\t").encode("utf-16"),
        b'"checked","path","label","confidence","p_cat","p_dog"\r\n',
    ],
)
def test_edited_output_is_renamed_to_unused_name(tmp_path, log, edited_content, force):
    path = tmp_path / "out.csv"
    write_output(path, FIRST_CSV)
    path.write_bytes(edited_content)
    (tmp_path / "out.backup-1.csv").write_text("older")
    write_output(path, SECOND_CSV, force)
    (message,) = log.messages
    assert "out.backup-2.csv" in message
    assert read_directory(tmp_path) == {
        "out.csv": SECOND_CSV.encode(),
        "out.backup-1.csv": b"older",
        "out.backup-2.csv": edited_content,
    }


@pytest.mark.parametrize(
    ("content", "backup_count"), [("", 0), (SECOND_CSV, 0), (FIRST_CSV, 1)], ids=range(3)
)
def test_unrecorded_output_is_renamed_only_if_content_differs(tmp_path, log, content, backup_count):
    (tmp_path / "out.csv").write_text(content)
    write_output(tmp_path / "out.csv", SECOND_CSV)
    assert len(log.messages) == backup_count


def test_file_created_after_validation_is_renamed(tmp_path):
    output = OutputFile(tmp_path / "out.csv", is_predictions_csv)
    validate_outputs(output)
    with output.stage() as staged_path:
        staged_path.write_text(FIRST_CSV)
        output.path.write_text("notes")
    assert (tmp_path / "out.backup-1.csv").read_text() == "notes"


def test_descriptor_of_redirected_file_is_appended_to(tmp_path):
    with (tmp_path / "log").open("a") as file:
        print("earlier", file=file, flush=True)
        write_output(Path(f"/dev/fd/{file.fileno()}"), FIRST_CSV)
    assert (tmp_path / "log").read_text() == f"earlier\n{FIRST_CSV}"


@pytest.mark.parametrize("name", ["directory", "file/out.csv", "loop"])
def test_unwritable_path_is_rejected_despite_force(tmp_path, name):
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="Cannot write"):
        write_output(tmp_path / name, FIRST_CSV, force=True)
