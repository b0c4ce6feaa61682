"""The main job against each release of DataHub, and what sets the releases apart."""

import json

import pytest

from metadata_assets.clients.gms import restli
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.clients.kafka import registry
from metadata_assets.clients.kafka.messages import LogDecoder
from metadata_assets.core.errors import PermanentError
from metadata_assets.recipe.loader import load
from metadata_assets.sinks import kafka
from tests.services.gms import VERSIONS, conformance, hooks
from tests.support import scan, showcase
from tests.support.changing import Setup, dataset, deletion, owners, properties, schema, tags
from tests.support.mirror import dataset_key
from tests.support.pipeline import deliver, invoke, letters, rest, source, write_recipe
from tests.support.table import START
from tests.support.verifying import LIVE, add_datasets, delete_row, found, verified
from tests.transformers.chain import step

pytestmark = pytest.mark.slow

A, B = dataset("a"), dataset("b")
MODEL = A.replace("mysql", "dbt")
DOMAIN, TERM = "urn:li:domain:d", "urn:li:glossaryTerm:t"
MODES = ["SYNC", "ASYNC_BATCH"]
NO_WAIT = {"verification": {"wait_seconds": 0}}
STEPS = [
    step("simple_add_dataset_ownership", owner_urns=["urn:li:corpuser:ana"], semantics="PATCH"),
    step("simple_add_dataset_tags", tag_urns=["urn:li:tag:new"], semantics="PATCH"),
    step("simple_add_dataset_terms", term_urns=[TERM], semantics="PATCH"),
    step("simple_add_dataset_domain", domains=[DOMAIN], semantics="PATCH"),
    step("simple_add_dataset_properties", properties={"k": "v"}, semantics="PATCH"),
]


@pytest.fixture(params=VERSIONS)
def server(request, gms):
    return gms.use_version(request.param)


def succeeds(*arguments):
    result = invoke(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def verdict(recipe):
    return verified(recipe, exact=True).source["verdict"]


def lineage(upstream, **more):
    return {"upstreams": [{"dataset": upstream, "type": "COPY"}], **more}


def column(urn):
    return f"urn:li:schemaField:({urn},id)"


def column_lineage(score=1.0):
    edge = {"upstreamType": "FIELD_SET", "downstreamType": "FIELD", "confidenceScore": score}
    edge |= {"upstreams": [column(A)], "downstreams": [column(B)]}
    return lineage(A, fineGrainedLineages=[edge])


def described(text):
    return {"editableSchemaFieldInfo": [{"fieldPath": "id", "description": text}]}


def test_a_copy_is_verified_and_repaired(server, table, copy_recipe):
    add_datasets(table, range(2), ownership=owners("kim"), domains={"domains": [DOMAIN]})
    recipe = copy_recipe()
    succeeds("run", recipe)
    assert verdict(recipe) == "equal"
    (lost, _), *_ = table.current
    server.remove(lost, "domains")
    delete_row(table, lost, "ownership")
    assert {it[::2] for it in found(verified(recipe, exact=True))} == {
        ("missing", "domains"),
        ("extra", "ownership"),
    }
    succeeds("verify", recipe, "--exact", "--repair")
    assert server.aspects[lost, "domains"]["domains"] == [DOMAIN]
    assert (lost, "ownership") not in server.aspects


def test_a_mirror_follows_changes_and_deletions(server, mirror):
    for urn in A, B:
        mirror.create(urn, globalTags=tags("old"), datasetProperties=properties("old"))
    mirror.run()
    mirror.table.write(A, "datasetProperties", properties("new"))
    mirror.table.delete(A, "globalTags")
    mirror.table.delete(B)
    mirror.run()
    mirror.assert_equal()
    assert (server.entities, verdict(mirror.recipe)) == ({A}, "equal")


@pytest.mark.parametrize("mode", MODES)
def test_a_scan_with_transformers_is_planned_run_and_undone(server, tmp_path, monkeypatch, mode):
    scan.register(monkeypatch)
    setup = Setup(tmp_path, server, mode=mode)
    setup.edit(A, "globalTags", tags("edited"))
    before = setup.contents()
    scanning = scan.Scan(setup, transformers=STEPS)
    profile = {
        "timestampMillis": 1,
        "fieldProfiles": [{"fieldPath": "id", "nullProportion": 1 / 3}],
    }
    scanning.offer(
        *(A, B, (A, "schemaMetadata", schema(id="int")), (A, "datasetProfile", profile)),
        (B, "upstreamLineage", column_lineage(2 / 3)),
    )
    assert scanning.plan()["has_changes"]
    report = deliver(scanning.recipe)
    assert (letters(scanning.recipe), report["outcome"]) == ([], "succeeded")
    assert server.aspects[A, "globalTags"] == tags("edited", "new")
    assert server.aspects[B, "glossaryTerms"]["terms"] == [{"urn": TERM}]
    [stored] = server.timeseries(A, "datasetProfile")
    assert stored["fieldProfiles"][0]["nullProportion"] == 0.33333334
    assert scanning.plan()["changes"] == []
    succeeds("undo", scanning.recipe, report["run_id"], "--yes")
    assert (setup.contents(), setup.entities()) == (before, {A})


def test_a_spelled_out_default_is_no_difference(gms, tmp_path):
    setup, bare = Setup(tmp_path, gms), {"owners": owners("kim")["owners"]}
    spelled = bare | {"lastModified": {"time": 0, "actor": "urn:li:corpuser:unknown"}}
    setup.run((A, "ownership", bare), (B, "ownership", spelled))
    setup.run((A, "ownership", spelled), (B, "ownership", bare))
    assert [len(gms.history(urn, "ownership")) for urn in (A, B)] == [1, 1]
    assert verdict(setup.recipe) == "equal"


def test_the_attribution_of_a_domain_is_planned_verified_and_undone(gms, tmp_path):
    setup, attribution = Setup(tmp_path, gms), {"time": 1, "actor": "urn:li:corpuser:kim"}
    setup.run((A, "domains", {"domains": [DOMAIN]}))
    before = setup.contents()
    associations = [{"domain": DOMAIN, "attribution": attribution}]
    record = A, "domains", {"domains": [DOMAIN], "domainAssociations": associations}
    [change] = setup.plan(record)["changes"]
    assert "urn:li:corpuser:kim" in "".join(change["differences"])
    assert found(verified(setup.recipe)) == {("different", A, "domains")}
    run_id = setup.run(record)
    assert verdict(setup.recipe) == "equal"
    assert (setup.undo(run_id).returncode, setup.contents()) == (0, before)


@pytest.mark.parametrize("source_has_it", [False, True])
def test_propagated_documentation_is_the_servers(gms, table, copy_recipe, source_has_it):
    gms.use_version("1.6")
    theirs = {"source": "urn:li:dataHubAction:docs", "time": 1, "actor": "urn:li:corpuser:a"}
    documentation = {"documentations": [{"documentation": "An id", "attribution": theirs}]}
    table.insert((urn, "datasetKey", dataset_key(urn), START) for urn in (A, B))
    table.write(B, "upstreamLineage", column_lineage())
    if source_has_it:
        table.write(column(B), "documentation", documentation)
    recipe = copy_recipe()
    succeeds("run", recipe)
    table.write(A, "editableSchemaMetadata", described("An id"))
    succeeds("run", recipe)
    [*_, propagated] = gms.stored[column(B), "documentation"]["documentations"]
    assert propagated["attribution"]["sourceDetail"]["origin"] == column(A)
    assert verdict(recipe) == "equal"
    typed = {"documentations": [propagated, {"documentation": "By hand"}]}
    gms.put(column(B), "documentation", typed)
    assert verdict(recipe) != "equal"


def test_undo_deletes_a_column_that_gained_only_propagated_documentation(gms, tmp_path):
    setup = Setup(tmp_path, gms.use_version("1.6"), max_threads=1)  # The column comes first.
    setup.run((B, "upstreamLineage", column_lineage()))
    run_id = setup.run((column(B), "status", LIVE), (A, "editableSchemaMetadata", described("Id")))
    assert (column(B), "documentation") in gms.stored
    assert (setup.undo(run_id).returncode, setup.entities()) == (0, {B})


@pytest.mark.parametrize("order", [1, -1], ids=["model first", "lineage first"])
@pytest.mark.parametrize("existing", [[], [A], [MODEL]], ids=["neither", "table", "model"])
def test_undo_takes_back_the_siblings_that_its_lineage_made(gms, tmp_path, existing, order):
    setup = Setup(tmp_path, gms.use_version("1.6"), max_threads=1, max_per_batch=1)
    for urn in existing:
        setup.edit(urn, "status", LIVE)
    before = setup.contents(), setup.entities()
    records = [(MODEL, "globalTags", tags("pii")), (A, "upstreamLineage", lineage(MODEL))]
    run_id = setup.run(*records[::order])
    assert gms.stored[A, "siblings"]["siblings"] == [MODEL]
    assert (setup.undo(run_id).returncode, setup.contents(), setup.entities()) == (0, *before)


def test_undo_deletes_a_table_that_the_server_created_for_a_dbt_source(gms, tmp_path):
    setup = Setup(tmp_path, gms.use_version("1.6"), max_threads=1, max_per_batch=1)
    is_source = MODEL, "subTypes", {"typeNames": ["Source"]}
    run_id = setup.run(is_source, (MODEL, "upstreamLineage", lineage(A)), (A, "status", LIVE))
    assert (A, "siblings") in gms.stored
    assert (setup.undo(run_id).returncode, setup.entities()) == (0, set())


@pytest.mark.parametrize("aspect, value", [("status", LIVE), ("globalTags", tags("theirs"))])
def test_undo_keeps_a_sibling_that_someone_wrote_during_the_run(
    gms, tmp_path, monkeypatch, aspect, value
):
    setup = Setup(tmp_path, gms.use_version("1.6"), max_threads=1, max_per_batch=1)
    pair = hooks._associate_siblings

    def pair_and_edit(*change):
        pair(*change)
        setup.edit(MODEL, aspect, value)

    with monkeypatch.context() as patched:
        patched.setattr(hooks, "_associate_siblings", pair_and_edit)
        run_id = setup.run(
            (A, "upstreamLineage", lineage(MODEL)),
            (MODEL, "datasetProperties", properties("Ours")),
            (MODEL, "globalTags", tags("ours")),
        )
    assert setup.undo(run_id).returncode == 0
    assert setup.contents() == {(MODEL, aspect): value}


def test_undo_deletes_a_dbt_source_but_leaves_other_siblings(gms, tmp_path):
    setup = Setup(tmp_path, gms.use_version("1.6"))
    setup.edit(A, "status", LIVE)
    is_source = MODEL, "subTypes", {"typeNames": ["Source"]}
    run_id = setup.run(is_source, (MODEL, "upstreamLineage", lineage(A)), (B, "status", LIVE))
    assert (MODEL, "siblings") in gms.stored
    gms.put(B, "siblings", {"siblings": [dataset("other")], "primary": True})
    assert (setup.undo(run_id).returncode, setup.entities()) == (0, {A, B})
    assert (B, "siblings") in gms.stored


@pytest.mark.parametrize("version", ["1.5", "1.6"])
def test_a_repair_says_why_an_asset_stays_in_one_data_product(gms, tmp_path, version):
    setup, assets = Setup(tmp_path, gms.use_version(version)), {"assets": [{"destinationUrn": A}]}
    for names in "a", "ab":
        setup.run(*((f"urn:li:dataProduct:{it}", "dataProductProperties", assets) for it in names))
    for result in invoke("verify", setup.recipe), invoke("verify", setup.recipe, "--repair"):
        is_named = "MULTIPLE_DATA_PRODUCTS_PER_ASSET" in result.stdout + result.stderr
        assert is_named == (version == "1.5")


def test_check_names_the_privilege_for_the_ingestion_page(gms, tmp_path):
    setup = Setup(tmp_path, gms)
    gms.privileges.deny("execute", on="dataHubIngestionSource")
    setup.offer((A, "status", LIVE))
    assert "permissions to execute" in json.dumps(deliver(setup.recipe))
    assert "The token lacks EXECUTE_ENTITY" in succeeds("check", setup.recipe)
    setup.configure(reporting=[{"type": "datahub", "config": {"enabled": False}}])
    assert "EXECUTE_ENTITY" not in succeeds("check", setup.recipe)


def test_the_backlog_is_read_by_the_newest_route(server):
    with Http(ServerConfig(server=server.url).http_endpoint()) as http:
        assert restli.proposal_lags(http) == {0: (0, 0)}
    assert server.requests[-1].path.endswith("lag" if server.release >= (1, 7) else "offsets")


def test_a_topic_without_a_subject_gets_our_hint(server, tmp_path):
    connection = {"bootstrap": "127.0.0.1:1", "schema_registry_url": server.registry.url}
    config = {"connection": connection, "topic_routes": {"MetadataChangeProposal": "Unheard"}}
    sink = {"type": "datahub-kafka", "config": config}
    config = load(write_recipe(tmp_path, source("file", path="unused"), sink)).recipe.sink.config
    with pytest.raises(PermanentError, match="topic_routes"):
        kafka._try_registry(config, config.connection.registry_endpoint())


def test_aws_glue_is_refused_by_name(gms):
    with pytest.raises(PermanentError, match="AWS Glue"):
        LogDecoder(lambda _: None).decode(b"\3\0" + bytes(range(16)) + b"\2a")
    endpoint = ServerConfig(server=gms.url).http_endpoint()
    with Http(endpoint) as http, pytest.raises(PermanentError, match="AWS Glue"):
        registry.subjects(http)


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("https://acme.acryl.io", "https://acme.acryl.io/gms"),
        ("http://acme.acryl.io:8080/", "https://acme.acryl.io/gms"),
        ("https://acme.acryl.io/api/gms", "https://acme.acryl.io/gms"),
        ("https://acme.acryl.io/other", "https://acme.acryl.io/other"),
        ("http://acryl.io.example:8080", "http://acryl.io.example:8080"),
    ],
)
def test_an_address_of_datahub_cloud_is_completed(given, used):
    assert ServerConfig(server=given).http_endpoint().url == used


@pytest.mark.parametrize(
    ("version", "record", "command", "steps"),
    [
        ("v0.13.3", (A, "status", LIVE), "run", STEPS),
        ("v0.14.1", (A, "applications", {"applications": []}), "verify", []),
        ("v0.14.0", deletion(A, "status"), "run", []),
    ],
)
def test_a_server_that_is_too_old_is_named(gms, tmp_path, version, record, command, steps):
    gms.version, setup = version, Setup(tmp_path, gms)
    setup.configure(transformers=steps)
    setup.offer(record)
    result = invoke(command, setup.recipe)
    said = " ".join((result.stdout + result.stderr + str(letters(setup.recipe))).split())
    assert result.returncode == 1
    assert f"is DataHub {version}" in said and "0.15 or later" in said


@pytest.mark.skipif(not showcase.FOLDER, reason="set DATAHUB_TEST_SHOWCASE")
@pytest.mark.parametrize("mode", MODES)
def test_the_showcase_and_a_profiled_scan_arrive(server, mysql, tmp_path, mode):
    setup, aspects = Setup(tmp_path, server, mode=mode), showcase.read_aspects()
    kinds = {key: key[0].split(":")[2] for key in aspects}
    known = {key: it for key, it in aspects.items() if server.knows(kinds[key], key[1])}
    setup.run(*((*key, value) for key, value in aspects.items()))
    assert {(it["urn"], it["aspect"]) for it in letters(setup.recipe)} == aspects.keys() - known
    if not server.multiple_data_products:  # The export has an asset in two of them.
        result = invoke("verify", setup.recipe)
        assert "MULTIPLE_DATA_PRODUCTS_PER_ASSET" in result.stdout + result.stderr
        server.multiple_data_products = True
        deliver(setup.recipe)
    # It also has fields that only DataHub Cloud's model knows.
    trimmed = sum(bool(conformance.inspect(key[1], it).unknown_fields) for key, it in known.items())
    counts = verified(setup.recipe, exact=True).source
    assert (counts["refused"], counts["fields_dropped"]) == (len(aspects) - len(known), trimmed)
    assert counts["matched"] == len(known) - trimmed
    setup.offer(*((*key, conformance.trimmed(key[1], it)) for key, it in known.items()))
    assert verdict(setup.recipe) == "equal"

    database = mysql.create_database()
    database.execute("CREATE TABLE t (a INT)", "INSERT INTO t VALUES (1), (2), (NULL)")
    login = {name: getattr(mysql, name) for name in ("host_port", "username", "password")}
    reading = source("mysql", database=database.name, profiling={"enabled": True}, **login)
    sink = rest(server, mode=mode)
    recipe = write_recipe(tmp_path, reading, sink, "scan", transformers=STEPS, **NO_WAIT)
    succeeds("run", recipe)
    [profile] = server.timeseries(A.replace("shop.a", f"{database.name}.t"), "datasetProfile")
    assert (letters(recipe), profile["fieldProfiles"][0]["nullProportion"]) == ([], 0.33333334)
    assert json.loads(succeeds("plan", recipe, "--json"))["changes"] == []
