"""The pages and routes of `catalog serve`. They need no script and no outside asset."""
