"""The pages and routes of `catalog serve`. They load no outside asset."""
