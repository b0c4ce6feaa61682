"""What a run would change on its target, the limit on that, and taking a run back."""
