"""What every other package uses: errors, redaction, the home folder and small helpers."""
