"""The official transformers for tags, terms, properties, browse paths and status."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from metadata_assets.core.model import urn
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers import fields
from metadata_assets.transformers.adding import AddingTransformer, Additions, Rules
from metadata_assets.transformers.base import TransformerConfig, changed, urn_of
from metadata_assets.transformers.edit import Edit, edited

Tag = Annotated[str, urn_of("tag")]
Term = Annotated[str, urn_of("glossaryTerm")]


class _TagTransformer(AddingTransformer):
    """The base of the transformers that add tags."""

    FIELD = fields.TAGS

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        """A tag shows in DataHub only once it is an entity, so each one's key is sent too."""
        additions = self.additions(context)
        sent: set[str] = set()

        def with_keys(record: Proposal) -> Iterator[Proposal]:
            yield record
            if urn.entity_type(record.urn) in self.target_types:
                for tag in (item["tag"] for item in additions(record.urn)):
                    if tag not in sent:
                        sent.add(tag)
                        yield Proposal.of(tag, "tagKey", {"name": urn.parts(tag)[0]})

        return (
            changed(b, with_keys, only=self.FIELD.aspect) for b in super().apply(batches, context)
        )


class SimpleTags(_TagTransformer):
    """Adds tags to every dataset."""

    tag_urns: tuple[Tag, ...]
    """Such as `urn:li:tag:Legacy`."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: [{"tag": tag} for tag in self.tag_urns]


class PatternTags(_TagTransformer):
    """Adds tags to the datasets that match."""

    tag_pattern: Rules[Tag] = Field(default_factory=Rules[Tag])
    """The tags' URNs for each pattern."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: [{"tag": tag} for tag in self.tag_pattern.values(name)]


class SimpleTerms(AddingTransformer):
    """Adds glossary terms to every dataset."""

    FIELD = fields.TERMS

    term_urns: tuple[Term, ...]
    """Such as `urn:li:glossaryTerm:Email`."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: [{"urn": term} for term in self.term_urns]


class PatternTerms(AddingTransformer):
    """Adds glossary terms to the datasets that match."""

    FIELD = fields.TERMS

    term_pattern: Rules[Term] = Field(default_factory=Rules[Term])
    """The terms' URNs for each pattern."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: [{"urn": term} for term in self.term_pattern.values(name)]


class SimpleProperties(AddingTransformer):
    """Adds custom properties to every dataset."""

    FIELD = fields.PROPERTIES

    properties: dict[str, str]
    """Names and their values. They win over the source's."""

    def additions(self, context: SourceContext) -> Additions:
        return lambda name: self.properties


class BrowsePath(AddingTransformer):
    """Adds paths to every dataset's `browsePaths`."""

    FIELD = fields.BROWSE_PATHS

    path_templates: tuple[str, ...]
    """Such as `/ENV/PLATFORM/DATASET_PARTS`, in which those three words are filled in."""

    def additions(self, context: SourceContext) -> Additions:
        return self._paths

    def _paths(self, dataset: str) -> list[str]:
        if urn.problem(dataset):  # The target refuses the entity anyway.
            return []
        platform, name, env = urn.parts(dataset)
        words = {
            "ENV": env.lower(),
            "PLATFORM": urn.parts(platform)[0],
            "DATASET_PARTS": name.replace(".", "/"),
        }
        return [re.sub("|".join(words), lambda w: words[w[0]], t) for t in self.path_templates]


class MarkStatus(TransformerConfig):
    """Soft-deletes every dataset, or brings it back."""

    removed: bool
    """True to soft-delete."""

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        def create(name: str) -> Proposal:
            return Proposal.of(name, "status", {"removed": self.removed})

        return edited(Edit("status", ("dataset",), self._changed, create), batches, context)

    def _changed(self, record: Proposal) -> list[Proposal]:
        if record.change_type == "PATCH":
            step = {"op": "add", "path": "/removed", "value": self.removed}
            return [record, record.with_value([step])]
        value = record.json()
        same = value.get("removed") == self.removed
        return [record if same else record.with_value(value | {"removed": self.removed})]
