import pytest

from llamastead.base.problems import Refused
from llamastead.session.ownership import new_id, read_id


def test_it_reads_the_same_however_git_or_an_editor_saved_it(tmp_path):
    text, path = new_id(), tmp_path / "llamastead.id"
    assert read_id(tmp_path) is None
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), text.split()[-1], f"\n{text} \n"):
        path.write_bytes(saved.encode())
        assert read_id(tmp_path) == text.split()[-1]


@pytest.mark.parametrize("text", ["", f"<<<<<<< HEAD\n{new_id()}=======\n{new_id()}>>>>>>> main\n"])
def test_an_empty_one_or_a_merge_conflict_is_refused(tmp_path, text):
    (tmp_path / "llamastead.id").write_text(text)
    with pytest.raises(Refused, match="exactly one id"):
        read_id(tmp_path)
