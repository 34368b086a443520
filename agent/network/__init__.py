"""The way out of the machine: which proxy a connection takes, and which certificates it trusts."""
