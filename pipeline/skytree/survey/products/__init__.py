"""The survey's tables, joined from its tiles'."""
