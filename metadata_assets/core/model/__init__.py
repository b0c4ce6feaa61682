"""DataHub's vocabulary: URNs, proposals and aspects."""
