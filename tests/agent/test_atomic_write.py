import pytest

from agent.atomic_write import write_atomically


@pytest.mark.parametrize(("private", "mode"), [(False, 0o755), (True, 0o600)])
def test_a_file_keeps_its_mode_unless_it_is_private(tmp_path, private, mode):
    file = tmp_path / "script"
    file.write_text("old")
    file.chmod(0o755)
    write_atomically(file, b"new", private=private)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", mode)


def test_a_failed_write_leaves_no_temporary_file(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "folder", b"new")
    assert [each.name for each in tmp_path.iterdir()] == ["folder"]
