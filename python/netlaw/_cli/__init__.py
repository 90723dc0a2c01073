"""The `netlaw` command."""
