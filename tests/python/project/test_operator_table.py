from tools import operator_table


def test_the_page_is_current():
    advice = "run `make docs`"
    assert operator_table.PAGE.read_text() == operator_table.render(), advice
