import pytest

from lgan.errors import InputError


def towns(name, plain_rows=3):
    return "town,n\n" + "Leeds,1.5\n" * plain_rows + f"{name},2\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", ["York", "Töölö", "€", "Омск", "京都"])
def test_unicode_needs_no_option(read, name, encoding):
    assert read(towns(name), encoding)["town"][3] == name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shift", range(3))
def test_utf_8_is_known_wherever_the_sample_ends(read, shift):
    assert set(read("t" * (shift + 1) + "\n" + ("都" * 999 + "\n") * 400).iloc[:, 0]) == {
        "都" * 999
    }


@pytest.mark.filterwarnings("error")
def test_utf_8_may_start_to_show_late(read):
    assert read(towns("Nîmes", 120_000))["town"].iloc[-1] == "Nîmes"


def test_a_code_page_that_shows_late_names_the_option(read):
    with pytest.raises(InputError, match="set encoding"):
        read(towns("Nîmes", 120_000), "cp1252")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Toruń", "cp1250"), ("Омск", "cp1251"), ("成都", "gbk"), ("京都", "shift_jis")],
)
def test_other_code_pages_are_never_garbled_in_silence(read, name, encoding):
    with pytest.raises((UserWarning, InputError), match="set encoding"):
        read(towns(name), encoding)
    assert read(towns(name), encoding, encoding=encoding)["town"][3] == name


def test_windows_1252_is_read_and_shown(read):
    with pytest.warns(UserWarning, match="'Nîmes'.*set encoding"):
        assert read(towns("Nîmes"), "cp1252")["town"][3] == "Nîmes"
