"""What a run would change on its target."""
