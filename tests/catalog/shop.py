"""A small shop: MySQL tables, a Flink job that sums them into Kafka, and what reads that."""

from tests.catalog.shelf import carried, change, field, reads, removed, schema, table

DATABASE = "urn:li:container:shop"
ORDERS = table("shop.orders")
CUSTOMERS = table("shop.customers")
ARCHIVE = table("shop.orders_archive")
DRAFT = table("shop.orders", env="DEV")
RETIRED = table("shop.orders_2019")
REFUNDS = table("shop.退款记录")
REVENUE = table("revenue", "kafka")
REPORT = table("marts.daily_report", "hive")
FLOW = "urn:li:dataFlow:(flink,sum_revenue,prod)"
JOB = f"urn:li:dataJob:({FLOW},insert_revenue)"
RUN = "urn:li:dataProcessInstance:first"
CHART = "urn:li:chart:(looker,7)"
ADA = "urn:li:corpuser:u1"
GOLD = "urn:li:tag:t1"
PERSONAL = "urn:li:glossaryTerm:g1"

JANUARY, FEBRUARY, DAY = 1_704_067_200_000, 1_706_745_600_000, 86_400_000
_ENUM = field("state", "ENUM('new','paid')", "EnumType", description="Where the order stands.")


def records():
    yield change(DATABASE, "containerProperties", {"name": "shop", "env": "PROD"})
    yield change(DATABASE, "dataPlatformInstance", {"platform": "urn:li:dataPlatform:mysql"})
    for entity in (ORDERS, CUSTOMERS, ARCHIVE, RETIRED, REFUNDS):
        yield change(entity, "container", {"container": DATABASE})
    yield change(ADA, "corpUserInfo", {"displayName": "Ada Müller"})
    yield change(GOLD, "tagProperties", {"name": "Gold"})
    yield change(PERSONAL, "glossaryTermInfo", {"name": "Personal data"})
    yield from _orders()
    yield change(CUSTOMERS, "datasetProperties", {"description": "People who place orders."})
    email = field("email", glossaryTerms={"terms": [{"urn": PERSONAL}]})
    yield schema(CUSTOMERS, "id", email)
    yield change(REFUNDS, "datasetProperties", {"description": "每个用户的退款申请和处理结果"})
    yield removed(DRAFT, False)
    yield removed(RETIRED)
    yield from _pipeline()


def _orders():
    described = {"name": "orders", "description": "One row for each purchase."}
    yield change(ORDERS, "datasetProperties", {**described, "externalUrl": "https://example.com/o"})
    yield change(ORDERS, "ownership", {"owners": [{"owner": ADA}]})
    yield change(ORDERS, "globalTags", {"tags": [{"tag": GOLD}]})
    key, text = field("id", isPartOfKey=True), field("state", "VARCHAR(8)", "StringType")
    yield schema(ORDERS, key, "amount", text, "fax", lastObserved=JANUARY, runId="scan-1")
    stamp = {"time": FEBRUARY, "actor": ADA}
    yield schema(ORDERS, key, "amount", _ENUM, "region", aspectModified=stamp, runId="scan-2")
    for day, rows in enumerate((900, 1200)):
        fields = [{"fieldPath": "amount", "nullCount": day, "uniqueCount": 77, "max": "99.5"}]
        event = {"timestampMillis": JANUARY + day * DAY, "rowCount": rows, "fieldProfiles": fields}
        yield change(ORDERS, "datasetProfile", event)


def _pipeline():
    columns = [
        carried(ORDERS, "amount", REVENUE, "total", "SUM"),
        carried(ORDERS, "region", REVENUE, "region"),
        carried(CUSTOMERS, "id", REVENUE, "buyers", "COUNT"),
    ]
    ends = {"inputDatasets": [ORDERS, CUSTOMERS], "outputDatasets": [REVENUE]}
    yield change(FLOW, "dataFlowInfo", {"name": "sum_revenue"})
    yield change(JOB, "dataJobInputOutput", {**ends, "fineGrainedLineages": columns})
    yield schema(REVENUE, "region", "[version=2.0].[type=double].total", "buyers")
    yield reads(REPORT, REVENUE, columns=[carried(REVENUE, "total", REPORT, "income")])
    yield change(CHART, "chartInfo", {"title": "Income", "inputs": [{"string": REPORT}]})
    yield change(RUN, "dataProcessInstanceRelationships", {"parentTemplate": JOB})
    started = {"timestampMillis": JANUARY, "status": "STARTED"}
    ended = {"timestampMillis": JANUARY + 90_000, "status": "COMPLETE"}
    yield change(RUN, "dataProcessInstanceRunEvent", started)
    yield change(RUN, "dataProcessInstanceRunEvent", {**ended, "result": {"type": "FAILURE"}})
