import pytest


def each_once(cases, ways):
    """All pairs. `./dev test` gives the cases the ways in turn, and conformance runs the rest."""
    return [
        pytest.param(case, way, marks=() if number % len(ways) == turn else pytest.mark.conformance)
        for number, case in enumerate(cases)
        for turn, way in enumerate(ways)
    ]
