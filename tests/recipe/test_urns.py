import pytest
from hypothesis import given
from hypothesis import strategies as st

from metadata_assets.core.model import urn

pytestmark = pytest.mark.slow

PIECES = ["urn:li:", "dataset:", "schemaField:", "dataPlatform:", "PROD", *"(),: aé\0\ud800"]


@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_is_a_urn_or_has_a_named_problem(pieces):
    text = "urn:li:" + "".join(pieces)
    if urn.problem(text) is None:
        parts, kind = urn.parts(text), urn.entity_type(text)
        assert text in (urn.make(kind, *parts), urn.make(kind, f"({parts[0]})"))


@given(st.text(min_size=1, max_size=20).filter(lambda name: name == name.strip()))
def test_any_name_makes_a_urn_that_comes_apart_again(name):
    dataset = urn.dataset("mysql", name)
    assert urn.parts(urn.schema_field(dataset, name)) == [dataset, urn.escape(name)]
    assert urn.problem(dataset) is None


def test_endless_nesting_is_refused_by_its_length():
    assert "longer than" in urn.problem("urn:li:schemaField:(" * 100_000)
