"""Records that state lineage."""

STAMP = {"time": 0, "actor": "urn:li:corpuser:scanner"}
CHART, DASHBOARD = "urn:li:chart:(looker,7)", "urn:li:dashboard:(looker,3)"
OWNER = "urn:li:corpuser:u17"


def column(urn, name):
    return f"urn:li:schemaField:({urn},{name})"


def derived(urn, upstream, *columns):
    """With these columns copied from the upstream's."""
    entries = [
        {"upstreamType": "FIELD_SET", "downstreamType": "FIELD"}
        | {"upstreams": [column(upstream, name)], "downstreams": [column(urn, name)]}
        for name in columns
    ]
    edge = {"dataset": upstream, "type": "VIEW", "auditStamp": STAMP}
    return urn, "upstreamLineage", {"upstreams": [edge], "fineGrainedLineages": entries}


def dashboard_on(table, name=None):
    """The dashboard Revenue, owned by Finance Desk, with a chart of the table or of one column."""
    about = {"description": "", "lastModified": {"created": STAMP, "lastModified": STAMP}}
    chart = {"title": "Discounts", "inputs": [{"string": table}], **about}
    yield CHART, "chartInfo", chart
    if name:
        kind = {"type": {"com.linkedin.schema.NumberType": {}}}
        own = {"fieldPath": "y", "nativeDataType": "int", "type": kind}
        used = {"schemaFieldUrn": column(table, name), "schemaField": own}
        yield CHART, "inputFields", {"fields": [used]}
    yield DASHBOARD, "dashboardInfo", {"title": "Revenue", "charts": [CHART], **about}
    yield DASHBOARD, "ownership", {"owners": [{"owner": OWNER, "type": "DATAOWNER"}]}
    yield OWNER, "corpUserInfo", {"active": True, "displayName": "Finance Desk"}
