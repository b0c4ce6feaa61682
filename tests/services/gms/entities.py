"""The entity registry, and the URNs that it accepts."""

from urllib.parse import quote_plus

_TIMESERIES = """
    assertionRunEvent chartUsageStatistics dashboardUsageStatistics dataProcessInstanceRunEvent
    datahubIngestionCheckpoint datahubIngestionRunSummary datasetProfile datasetUsageStatistics
    documentUsageStatistics operation queryUsageStatistics
    """
TIMESERIES_ASPECTS = frozenset(_TIMESERIES.split())

_TYPES_BY_KEY_FIELDS = {
    "assertionId": "assertion",
    "dashboardTool chartId": "chart",
    "guid": "container",
    "name": "corpGroup glossaryNode glossaryTerm tag telemetry",
    "username": "corpuser",
    "dashboardTool dashboardId": "dashboard",
    "orchestrator flowId cluster": "dataFlow",
    "entityName aspectName": "dataHubRetention",
    "flow jobId": "dataJob",
    "platform instance": "dataPlatformInstance",
    "platformName": "dataPlatform",
    "name orchestrator origin": "dataProcess",
    "platform name origin": "dataset mlModelDeployment mlModelGroup mlModel",
    "featureNamespace name": "mlFeature mlPrimaryKey",
    "platform name": "mlFeatureTable",
    "platform path id": "metric semanticModel",
    "notebookTool notebookId": "notebook",
    "parent fieldPath": "schemaField",
    "id entityType": "versionSet",
    "id": """
        agentSkill aiAgent api application businessAttribute dataContract dataHubAccessToken
        dataHubAction dataHubConnection dataHubExecutionRequest dataHubFile
        dataHubIngestionSource dataHubOpenAPISchema dataHubPageModule dataHubPageTemplate
        dataHubPersona dataHubPolicy dataHubRole dataHubSecret dataHubStepState dataHubUpgrade
        dataHubView dataProcessInstance dataProduct dataType document domain entityType
        erModelRelationship form globalSettings incident inviteToken lifecycleStageType
        ownershipType platformResource post query repository role searchTemplate service
        structuredProperty test
        """,
}
KEY_FIELDS = {
    entity_type: fields.split()
    for fields, entity_types in _TYPES_BY_KEY_FIELDS.items()
    for entity_type in entity_types.split()
}
_SPELLINGS = {entity_type.lower(): entity_type for entity_type in KEY_FIELDS}


def known_type(name: str) -> str | None:
    """The registry's spelling of an entity type, which it looks up in any case."""
    return _SPELLINGS.get(name.lower())


def type_of(urn: str) -> str:
    return urn.split(":", 3)[2]


def key_aspect(entity_type: str) -> str:
    return "corpUserKey" if entity_type == "corpuser" else f"{entity_type}Key"


def key_of(urn: str) -> dict[str, str]:
    """The key aspect that a URN stands for. Raises ValueError if it does not fit one."""
    scheme, namespace, entity_type, key = urn.split(":", 3)
    if (scheme, namespace) != ("urn", "li") or not known_type(entity_type):
        raise ValueError(f"not a URN: {urn}")
    return dict(zip(KEY_FIELDS[known_type(entity_type)], _key_parts(key), strict=True))


def urn_of(entity_type: str, key: dict[str, str]) -> str:
    parts = [key[field] for field in KEY_FIELDS[entity_type]]
    return f"urn:li:{entity_type}:" + (parts[0] if len(parts) == 1 else f"({','.join(parts)})")


def is_valid_urn(urn: str, *, strict: bool = False) -> bool:
    try:
        parts = key_of(urn).values()
        # Java's URLEncoder keeps "*" and escapes "~"; Python does the opposite.
        encoded = quote_plus(urn, safe="*").replace("~", "%7E")
    except ValueError:
        return False
    if urn != urn.strip() or "\u241f" in urn:
        return False
    if len(encoded) > 512 and type_of(urn) != "schemaField":
        return False
    return not strict or all(
        is_valid_urn(part, strict=True)
        if part.startswith("urn:li:")
        else not set(part) & set(",()")
        for part in parts
    )


def _key_parts(key: str) -> list[str]:
    is_tuple = key.startswith("(")
    if is_tuple and not key.endswith(")"):
        raise ValueError(f"unclosed tuple: {key}")
    inner = key[1:-1] if is_tuple else key
    parts, start, depth = [], 0, 0
    for position, character in enumerate(inner):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
            if depth < 0:
                break
        elif character == "," and is_tuple and depth == 0:
            parts.append(inner[start:position])
            start = position + 1
    parts.append(inner[start:])
    if depth or not all(parts):
        raise ValueError(f"mismatched parentheses or an empty part: {key}")
    return parts
