import codecs

import pytest

from skytree.config.text import read_text
from skytree.core.errors import SkytreeError

WESTERN = ["", "é", "# – “x” €\n", "ñ;10°02;-1\n" * 3, "# coding: latin-1\n€", "a,b\n" * 9999 + "Ø"]
OTHERS = ["name,ra,dec\nSão,1,2\nα,3,4\n", "′", "星", "# שלום été\n"]


def read(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    return read_text(tmp_path / "a", 1 << 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_comes_back_as_it_was_typed_however_little_it_looks_like_prose(tmp_path, encoding):
    for text in WESTERN if encoding == "cp1252" else WESTERN + OTHERS:
        assert read(tmp_path, text.encode(encoding)) == text


def test_big_endian_text_and_old_line_ends_are_read(tmp_path):
    content = codecs.BOM_UTF16_BE + "é\r\nb\rc\x1a".encode("utf-16-be")
    assert read(tmp_path, content) == "é\nb\nc"


def test_a_comment_in_an_unknown_encoding_spoils_nothing_else(tmp_path):
    assert read(tmp_path, "# 星、月\ntiles: a".encode("shift_jis")).endswith("\ntiles: a")


def test_a_binary_file_is_refused(tmp_path):
    with pytest.raises(SkytreeError, match="not a text file"):
        read(tmp_path, bytes(range(256)))
