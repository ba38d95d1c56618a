from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def reference():
    """The path of a reference file; skips the test where there is none."""

    def find(name):
        if not (REFERENCE_DATA / name).exists():
            pytest.skip(f"the reference file {name} is absent")
        return REFERENCE_DATA / name

    return find
