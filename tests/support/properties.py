"""A structured property's definition."""

PROPERTY = "urn:li:structuredProperty:tier"
DEFINITION = {
    "qualifiedName": "tier",
    "valueType": "urn:li:dataType:datahub.string",
    "entityTypes": ["urn:li:entityType:datahub.dataset"],
}
DEFINITIONS = [
    ("urn:li:dataType:datahub.string", "dataTypeInfo", {"qualifiedName": "datahub.string"}),
    ("urn:li:entityType:datahub.dataset", "entityTypeInfo", {"qualifiedName": "datahub.dataset"}),
    (PROPERTY, "propertyDefinition", DEFINITION),
]
