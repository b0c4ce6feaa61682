"""DataHub's releases, and what each one's model lacks, from its `entity-registry.yml`.

Master has the official package's model. An older release has the same schemas, without the fields
that are named here.
"""

import functools
import re

Release = tuple[int, int, int]

VERSIONS = {"1.1": "v1.1.0", "1.3": "v1.3.0", "1.5": "v1.5.0", "1.6": "v1.6.0", "master": "v1.7.0"}
MASTER = (1, 7, 0)

# What the tested release before this one lacks: `type.*`, `*.aspect` or `type.aspect`.
_GAINED = {
    MASTER: """
        agentSkill.* aiAgent.* api.* metric.* repository.* searchTemplate.* semanticModel.*
        service.* *.aiContext *.aliases *.applicationLineage *.assertionNote *.assertionRunSummary
        *.dataProducts *.documentUsageStatistics *.repositoryLineage *.semanticFieldAnnotation
        *.semanticText *.storageFeatures *.upstreamMetrics *.usageFeatures assertion.ownership
        dashboard.access dataProduct.deprecation domain.deprecation glossaryNode.applications
        glossaryNode.domains glossaryNode.globalTags glossaryTerm.displayProperties
        glossaryTerm.globalTags glossaryTerm.versionProperties mlFeature.incidentsSummary
        mlFeatureTable.incidentsSummary mlModel.incidentsSummary schemaField.domains
        schemaField.incidentsSummary schemaField.ownership
        """,
    (1, 6, 0): """
        lifecycleStageType.* *.incidentExternalLinks *.incidentNotes chart.documentation
        container.documentation dashboard.documentation dataFlow.documentation
        dataJob.documentation dataset.documentation mlFeature.documentation
        mlFeatureTable.documentation mlModel.documentation mlModelGroup.documentation
        notebook.documentation
        """,
    (1, 5, 0): "dataHubFile.* document.* dataset.assetSettings",
    (1, 3, 0): """
        application.* dataHubPageModule.* dataHubPageTemplate.* *.applications *.assetSettings
        *.logicalParent dataHubIngestionSource.ownership mlModelGroup.institutionalMemory
        schemaField.globalTags schemaField.glossaryTerms
        """,
}
_FIELDS_SINCE = {"domains": ("domainAssociations", MASTER), "status": ("lifecycleStage", (1, 6, 0))}


@functools.cache
def parsed(version: str) -> Release:
    """A build that is not named after a release is one of master."""
    named = re.match(r"v(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, named.groups())) if named else MASTER


@functools.cache
def _lacking(release: Release) -> frozenset[str]:
    return frozenset(" ".join(it for since, it in _GAINED.items() if release < since).split())


def has(release: Release, entity_type: str, aspect: str = "*") -> bool:
    names = f"{entity_type}.*", f"*.{aspect}", f"{entity_type}.{aspect}"
    return _lacking(release).isdisjoint(names)


def without_newer_fields(release: Release, aspect: str, value: dict) -> dict:
    field, since = _FIELDS_SINCE.get(aspect, (None, release))
    if release < since and field in value:
        return {name: item for name, item in value.items() if name != field}
    return value


def registry_layout(release: Release) -> str:
    return "pre-1.3" if release < (1, 3) else "1.3-1.5" if release < (1, 6) else "1.6"
