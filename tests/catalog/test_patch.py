import json

import pytest

from metadata_assets.core.model.patch import SERVER_STAMP, apply
from tests.catalog.shelf import change, table

A = table("a")


def add(path, value):
    return {"op": "add", "path": path, "value": value}


def remove(path):
    return {"op": "remove", "path": path}


def tags(*names):
    return {"tags": [{"tag": name} for name in names]}


def owner(name, kind):
    return {"owner": name, "type": kind}


@pytest.mark.parametrize(
    ("aspect", "current", "patch", "expected"),
    [
        ("globalTags", None, [add("/tags/a", {"tag": "a"})], tags("a")),
        ("globalTags", tags("a", "b"), [add("/tags/a", {"tag": "a"})], tags("a", "b")),
        ("globalTags", tags("a", "b"), [remove("/tags/a"), remove("/tags/z")], tags("b")),
        ("globalTags", tags("a/b~"), [remove("/tags/a~1b~0")], tags()),
        (
            "ownership",
            {"owners": [owner("u", "X"), owner("u", "Y"), owner("v", "X"), owner("v", "Y")]},
            [remove("/owners/u"), remove("/owners/v/Y")],
            {"owners": [owner("v", "X")]},
        ),
        (
            "datasetProperties",
            {"name": "n", "unknown": 1},
            [add("/customProperties/k", "v"), add("/name", "m")],
            {"name": "m", "unknown": 1, "customProperties": {"k": "v"}, "tags": []},
        ),
        (
            "editableSchemaMetadata",
            None,
            [add("/editableSchemaFieldInfo/id/globalTags/tags/a", {"tag": "a"})],
            {"editableSchemaFieldInfo": [{"fieldPath": "id", "globalTags": tags("a")}]}
            | {"created": SERVER_STAMP, "lastModified": SERVER_STAMP},
        ),
        (
            "custom",
            {"rules": [{"id": "1", "on": False}]},
            {"arrayPrimaryKeys": {"rules": ["id"]}, "patch": [add("/rules/1/on", True)]},
            {"rules": [{"id": "1", "on": True}]},
        ),
        (
            "domains",
            {"domains": ["d"]},
            {
                "arrayPrimaryKeys": {"domainAssociations": ["domain"]},
                "patch": [
                    add("/domainAssociations/e", {"domain": "e"}),
                    remove("/domainAssociations/d"),
                ],
            },
            {"domains": ["e"], "domainAssociations": [{"domain": "e"}]},
        ),
        (
            "domains",
            {"domains": ["d"], "domainAssociations": [{"domain": "d"}]},
            [add("/domains/e", "e"), remove("/domains/d")],
            {"domains": ["e"], "domainAssociations": [{"domain": "e"}]},
        ),
    ],
)
def test_a_patch_gives_the_same_value_once_or_twice(aspect, current, patch, expected):
    once = apply(aspect, current, patch, now=0)
    assert once == expected
    assert apply(aspect, once, patch, now=0) == expected


def test_an_array_without_keys_is_appended_to_each_time():
    patch = {"forceGenericPatch": True, "patch": [add("/list/-", 2)]}
    once = apply("custom", {"list": [1]}, patch)
    assert (once, apply("custom", once, patch)) == ({"list": [1, 2]}, {"list": [1, 2, 2]})
    with pytest.raises(ValueError, match="has no template"):
        apply("custom", {"list": [1]}, patch["patch"])


def test_column_lineage_is_patched_by_its_four_part_key():
    path = "/fineGrainedLineages/SUM/down/NONE"
    value = apply("upstreamLineage", None, [add(f"{path}/a", {}), add(f"{path}/b", {})])
    [entry] = value["fineGrainedLineages"]
    assert (entry["upstreams"], entry["downstreams"]) == (["a", "b"], ["down"])
    value = apply("upstreamLineage", value, [remove(f"{path}/a")])
    assert value["fineGrainedLineages"][0]["upstreams"] == ["b"]
    assert apply("upstreamLineage", value, [remove(path)])["fineGrainedLineages"] == []


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        ({"patch": 1}, "list of operations"),
        (["add"], "needs a `path`"),
        ([{"op": "add", "path": "/a"}], "no `value`"),
        ([add("/name/a/b", 1)], "not an object"),
        ([remove("/list/0")], "`0` cannot be reached"),
        ([remove("/list/x")], "arrayPrimaryKeys"),
        ({"arrayPrimaryKeys": {"a": "b"}, "patch": []}, "list of field names"),
    ],
)
def test_a_patch_that_cannot_be_applied_says_why(patch, reason):
    with pytest.raises(ValueError, match=reason):
        apply("datasetProperties", {"name": "n", "list": [1]}, patch)


def test_a_patch_is_stored_and_indexed_whole_or_not_at_all(shelf):
    gold, iron = "urn:li:tag:gold", "urn:li:tag:iron"
    shelf.put(change(A, "globalTags", tags(iron)))
    broken = change(A, "globalTags", [remove(f"/tags/{iron}"), {"op": "test"}], "PATCH")
    good = change(A, "globalTags", [add(f"/tags/{gold}", {"tag": gold})], "PATCH")
    assert [refusal.record for refusal in shelf.write(broken, good)] == [broken]
    assert shelf.versions(A, "globalTags") == [tags(iron), tags(iron, gold)]
    assert shelf.found("gold") == [A]


_OFFICIAL_PATCHES = """
import json, sys
from datahub.metadata.schema_classes import *
from datahub.specific.dataset import DatasetPatchBuilder
a, b = sys.argv[1:]
def built(builder):
    return [(p.aspectName, json.loads(p.aspect.value)) for p in builder.build()]
columns = FineGrainedLineageClass(
    "FIELD_SET", "FIELD", [f"urn:li:schemaField:({b},x)"], [f"urn:li:schemaField:({a},y)"]
)
adding = (
    DatasetPatchBuilder(a).add_tag(TagAssociationClass("urn:li:tag:t"))
    .add_term(GlossaryTermAssociationClass("urn:li:glossaryTerm:g"))
    .add_owner(OwnerClass("urn:li:corpuser:u", "DATAOWNER")).add_custom_property("a/b", "v")
    .add_upstream_lineage(UpstreamClass(b, "COPY")).add_fine_grained_lineage(columns)
    .set_structured_property("urn:li:structuredProperty:p", 1.0)
)
removing = (
    DatasetPatchBuilder(a).remove_tag("urn:li:tag:t").remove_term("urn:li:glossaryTerm:g")
    .remove_owner("urn:li:corpuser:u").remove_custom_property("a/b")
    .remove_upstream_lineage(b).remove_fine_grained_lineage(columns)
    .remove_structured_property("urn:li:structuredProperty:p")
)
print(json.dumps([built(adding), built(removing)]))
"""


def test_the_official_clients_patches_add_and_remove(shelf, official):
    def lengths(patches):
        shelf.put(*(change(A, aspect, patch, "PATCH") for aspect, patch in patches))
        values = shelf.get(A)
        return [
            len(values[aspect][name])
            for aspect, name in [
                *(("globalTags", "tags"), ("glossaryTerms", "terms"), ("ownership", "owners")),
                *(("upstreamLineage", "upstreams"), ("upstreamLineage", "fineGrainedLineages")),
                *(
                    ("datasetProperties", "customProperties"),
                    ("structuredProperties", "properties"),
                ),
            ]
        ]

    adding, removing = json.loads(official.run_python(_OFFICIAL_PATCHES, A, table("b")))
    assert lengths(adding + adding) == [1] * 7
    assert list(shelf.lineage(A, column="y").upstream_column) == ["x"]
    assert lengths(removing) == [0] * 7
