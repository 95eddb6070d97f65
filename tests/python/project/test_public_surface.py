"""Whatever is public must keep working, so it changes only together with public_surface.txt.

test_c_package.py and tests/c_api/abi_test.cc do the same for the C interface.
"""

from processes import TESTS, run_python


def test_it_is_what_has_been_pinned():
    printed = run_python(
        "runpy.run_module('public_surface', run_name='__main__')", "import runpy\n"
    )
    now = set(printed.splitlines())
    pinned = set((TESTS / "public_surface.txt").read_text().splitlines())
    assert sorted(pinned - now) == [], "applications rely on these"
    assert sorted(now - pinned) == [], "make these private, or pin what public_surface.py prints"
