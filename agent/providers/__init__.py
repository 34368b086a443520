"""Model servers: one file per wire protocol, with each server's quirks as data.

Start at `model`, which calls one. `servers` has the table of providers, `wire` what a protocol
takes and gives, and `errors` the kinds of failure.
"""
