"""For the official transformers whose config names a function or a class."""

from datahub.ingestion.transformer.add_dataset_properties import AddDatasetPropertiesResolverBase
from datahub.metadata import schema_classes as model


def tags(urn):
    return [model.TagAssociationClass("urn:li:tag:called")]


def terms(urn):
    return [model.GlossaryTermAssociationClass("urn:li:glossaryTerm:called")]


def owners(urn):
    return [model.OwnerClass("urn:li:corpuser:called", "DATAOWNER")]


def domains(urn):
    return model.DomainsClass(["urn:li:domain:called"])


def product(urn):
    return "urn:li:dataProduct:called"


class Properties(AddDatasetPropertiesResolverBase):
    def get_properties_to_add(self, entity_urn):
        return {"called": "yes"}
