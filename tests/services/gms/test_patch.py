"""The stand-in patches as DataHub's own Java templates do."""

import pytest

from tests.services.gms import conformance, patch
from tests.services.gms.messages import Rejected
from tests.services.gms.releases import MASTER
from tests.support.patch_cases import CASES, NOW


def patched(case, release):
    try:
        value = patch.apply_patch(case.aspect, case.stored, case.patch, release)
        return conformance.trimmed(case.aspect, value)
    except (Rejected, conformance.Invalid):
        return None


@pytest.mark.parametrize(("release", "result"), [((1, 5, 0), "result_on_1_5"), (MASTER, "result")])
def test_each_case_gives_datahubs_result(monkeypatch, release, result):
    monkeypatch.setattr(patch, "now", lambda: NOW)
    assert len(CASES) == 300
    assert [it.name for it in CASES if patched(it, release) != getattr(it, result)] == []
